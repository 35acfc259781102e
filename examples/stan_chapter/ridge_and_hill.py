"""The posterior of λ₁ and λ₂ is a ridge under flat priors, and a hill under N(0, 1) priors."""

import numpy as np
from options import make_panels, parse
from scipy import stats

options = parse(__doc__)
lambda1, lambda2 = np.meshgrid(*2 * [np.linspace(-4, 4, 201)])
# One observation, y = 0 with σ = 1, keeps the ridge wide enough to see.
likelihood = stats.norm.pdf(0, lambda1 + lambda2)
posteriors = {
    "Flat priors: a ridge": likelihood,
    "N(0, 1) priors: a hill": likelihood * stats.norm.pdf(lambda1) * stats.norm.pdf(lambda2),
}

figure, panels = make_panels(2, size=(3.8, 3.4))
for axes, (title, density) in zip(panels, posteriors.items(), strict=True):
    shading = axes.contourf(lambda1, lambda2, density / density.max(), np.linspace(0, 1, 11), cmap="Blues")
    axes.set(title=title, xlabel="λ₁", ylabel="λ₂", aspect="equal")
figure.colorbar(shading, ax=panels, label="Density, relative to its peak", shrink=0.8)
options.save(figure, "ridge_and_hill")
