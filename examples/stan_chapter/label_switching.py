"""A mixture's labels can swap. An ordering stops that, but pushes apart components that overlap."""

import models
import numpy as np
from options import make_panels, parse

import kfjax as kf

options = parse(__doc__)
rng = np.random.default_rng(0)
apart = rng.normal(np.repeat([-3, 3], 50))
figure, panels = make_panels(3, size=(3.6, 3.2))

for axes, ordered in zip(panels, (False, True), strict=False):
    diagnosis = kf.diagnose(models.mixture, apart, ordered=ordered, **options.run)
    print(diagnosis, end="\n\n")
    for chain in diagnosis.draws:
        axes.scatter(chain[:, 0], chain[:, 1], s=5, alpha=0.4, linewidths=0)
    for finding in diagnosis.findings:
        axes.plot(finding.points["mu[0]"], finding.points["mu[1]"], "k+", markersize=14, label="Modes found")
        axes.legend()
    axes.set(
        title="Ordered" if ordered else "Not ordered", xlabel="μ₀", ylabel="μ₁", xlim=(-4, 4), ylim=(-4, 4)
    )

# Both components have mean 0 here, so the true gap is 0.
alike = models.normal_data()
for ordered in (False, True):
    draws, _ = options.sample(models.mixture, alike, ordered)
    gap = np.diff(draws["mu"]).ravel()
    label = f"{'Ordered' if ordered else 'Not ordered'}: mean {gap.mean():.2f}"
    print(f"μ₁ − μ₀ when it is truly 0. {label}")
    panels[2].hist(gap, np.linspace(-2, 2, 41), density=True, alpha=0.6, label=label)
panels[2].set(title="The bias, when the true gap is 0", xlabel="μ₁ − μ₀", ylabel="Density")
panels[2].margins(y=0.3)
panels[2].legend(frameon=False, fontsize=8)
options.save(figure, "label_switching")
