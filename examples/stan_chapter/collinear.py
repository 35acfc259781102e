"""Two identical predictors, under a vague prior and under one on the coefficients' real scale.

N(0, 5) shortens the ridge enough for the chains to cover it, and gives estimates of a sensible size. It is
still the prior, not the data, that tells the two coefficients apart, and the diagnosis says so.
"""

import models
import numpy as np
from options import make_panels, parse

import kfjax as kf

options = parse(__doc__)
rng = np.random.default_rng(0)
x = np.repeat(rng.normal(size=(100, 1)), 2, axis=1)
y = rng.normal(x.sum(axis=1))

figure, panels = make_panels(2, size=(4, 3))
for axes, prior_sd in zip(panels, (10_000, 5), strict=True):
    diagnosis = kf.diagnose(models.regression, x, y, prior_sd=prior_sd, **options.run)
    total = diagnosis.draws[..., :2].sum(axis=-1)
    print(f"Under N(0, {prior_sd}), β₀ + β₁ = {total.mean():.2f} ± {total.std():.2f}.\n{diagnosis}\n")
    axes.plot(diagnosis.draws[..., 0].T, linewidth=0.6)
    axes.set(title=f"β ~ N(0, {prior_sd})", xlabel="Iteration", ylabel="β₀")
options.save(figure, "collinear")
