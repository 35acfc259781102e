"""Two proper posteriors whose densities have no maximum, and the priors that mend them."""

import models
import numpy as np
import numpyro.distributions as dist
from options import make_panels, parse
from scipy import stats

import kfjax as kf

options = parse(__doc__)
y = models.normal_data()[:30]
cases = {
    "A mixture with σ ~ HalfNormal(1)": (models.shrinking_mixture, y, dist.HalfNormal(1)),
    "A mixture with σ ~ LogNormal(0, 1)": (models.shrinking_mixture, y, dist.LogNormal(0, 1)),
    "Ten successes under Beta(0.5, 0.5)": (models.coin, 10, 10, 0.5),
    "Ten successes under Beta(2, 2)": (models.coin, 10, 10, 2.0),
}
for title, (model, *args) in cases.items():
    print(f"{title}:", *kf.diagnose(model, *args, **options.run).findings or ["no finding"], "", sep="\n")

figure, (left, right) = make_panels(2, size=(4, 3))
sigma = np.geomspace(1e-12, 3, 300)
log_likelihood = np.logaddexp(stats.norm.logpdf(y), stats.norm.logpdf(y, y[0], sigma[:, None])).sum(axis=1)
for label, prior in {"HalfNormal(1)": stats.halfnorm, "LogNormal(0, 1)": stats.lognorm(1)}.items():
    left.semilogx(sigma, log_likelihood + prior.logpdf(sigma) - len(y) * np.log(2), label=f"σ ~ {label}")
left.set(title="A component centred on one point", xlabel="σ", ylabel="Log density", ylim=(-90, -25))
theta = np.linspace(0.5, 0.9995, 1000)
for count in (0.5, 2):
    right.plot(theta, stats.beta.pdf(theta, 10 + count, count), label=f"θ ~ Beta({count}, {count})")
right.set(title="Ten successes in ten trials", xlabel="θ", ylabel="Density", ylim=(0, 30))
for axes in (left, right):
    axes.legend(frameon=False, fontsize=8)
options.save(figure, "unbounded")
