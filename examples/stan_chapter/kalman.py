"""The chapter's lesson on a bandit: softmax with three free variances, with one fixed, and Thompson."""

import warnings

import numpy as np
from options import make_panels, parse

import kfjax as kf

options = parse(__doc__)
TRUTH = {"prior_variance": 100, "innovation_variance": 8, "noise_variance": 16, "inverse_temperature": 0.2}
SOFTMAX, THOMPSON = (kf.preset(name).fix(prior_mean=50) for name in ("kf-softmax", "kf-thompson"))
MODELS = {
    "Softmax, all free": SOFTMAX,
    "Softmax, noise variance fixed": SOFTMAX.fix(noise_variance=16),
    "Thompson sampling, all free": THOMPSON,
}

figure, panels = make_panels(3, size=(3.4, 3.3), sharex=True, sharey=True)
for axes, (title, model) in zip(panels, MODELS.items(), strict=True):
    truth = {name: TRUTH[name] for name in model.parameters}
    data = kf.simulate(model, truth, kf.tasks.restless(arms=2, trials=50), participants=120, seed=1)
    with warnings.catch_warnings(action="ignore"):  # the printed summary says the same
        posterior = kf.sample(model, data, pooling="complete", **options.run)
    findings = kf.diagnose(posterior).findings
    print(f"\n{title}\n{posterior}", *findings or ["The diagnosis has no finding."], sep="\n")
    x, y = (np.ravel(posterior.values[f"group_{name}"]) for name in ("innovation_variance", "prior_variance"))
    axes.scatter(x, y, s=5, alpha=0.4, linewidths=0)
    axes.plot(8, 100, "+", color="black", ms=12, label="Truth")
    axes.set(title=title, xscale="log", yscale="log", xlabel="Innovation variance", ylabel="Prior variance")
panels[0].legend(frameon=False)
options.save(figure, "kalman")
