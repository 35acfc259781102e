"""Draw the README's figure from a simulated study: `python examples/readme_figure.py docs/figure.png`."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import kfjax as kf

PEOPLE = 60
COLOURS = "#0072B2", "#E69F00", "#009E73"

rng = np.random.default_rng(0)
model = kf.preset("kf-ucb").fix(prior_mean=50, prior_variance=100, innovation_variance=8, noise_variance=16)
truth = {
    "inverse_temperature": rng.lognormal(np.log(0.25), 0.4, PEOPLE),
    "exploration_bonus": rng.normal(1, 0.7, PEOPLE),
}
fit = kf.fit(model, kf.simulate(model, truth, kf.tasks.restless(arms=3, trials=150), seed=0))

figure, (beliefs, recovery) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=(2.2, 1), layout="constrained")
trials = kf.latents(fit).query("participant == 1")
for arm, colour in zip(fit.data.arms, COLOURS, strict=True):
    mean, sd = trials[f"mean_{arm}"], np.sqrt(trials[f"variance_{arm}"])
    chosen = trials[trials["choice"] == arm]
    beliefs.fill_between(trials["trial"], mean - sd, mean + sd, color=colour, alpha=0.2, lw=0)
    beliefs.plot(trials["trial"], mean, color=colour, lw=1.2, label=f"arm {arm}")
    beliefs.plot(chosen["trial"], chosen["reward"], ".", color=colour, ms=4)
beliefs.set(xlabel="Trial", ylabel="Reward", title="One person's rewards and fitted beliefs (± SD)")
beliefs.legend(frameon=False, ncols=3)

recovery.axline((0, 0), slope=1, color="grey", lw=0.8)
recovery.plot(truth["exploration_bonus"], fit.table["exploration_bonus"], ".", color=COLOURS[0])
recovery.set(xlabel="True", ylabel="Estimated", title="Everyone's exploration bonus")
for axes in beliefs, recovery:
    axes.spines[["top", "right"]].set_visible(False)
    axes.title.set_fontsize(10)
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "figure.png", dpi=110)
