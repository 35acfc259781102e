"""The chapter's table: an improper ridge, a weak ridge and an identified model, fitted to the same data."""

import models
import numpy as np
import pandas as pd
from arviz_stats import ess, rhat
from options import make_panels, parse

import kfjax as kf
from kfjax.inference.diagnosis.evidence import Evidence

options = parse(__doc__)
y = models.normal_data()
fits = {
    "Flat priors": (models.two_locations, (y,)),
    "λ ~ N(0, 10)": (models.two_locations, (y, 10.0)),
    "One location": (models.one_location, (y,)),
}

rows = {}
figure, panels = make_panels(3, size=(3.6, 2.8))
for axes, (title, (model, args)) in zip(panels, fits.items(), strict=True):
    draws, statistics = options.sample(model, *args)
    steps = statistics["num_steps"]
    single = "mu" in draws
    location = draws["mu" if single else "lambda1"]
    total = location if single else location + draws["lambda2"]
    findings = kf.diagnose(Evidence(model, draws, args)).findings
    rows[title] = {
        "Leapfrog steps, mean": f"{steps.mean():.1f}",
        "Iterations at the cap": f"{np.mean(steps == 1023):.0%}",
        "R-hat of λ₁ or μ": f"{rhat(location):.3f}",
        "R-hat of σ": f"{rhat(draws['sigma']):.3f}",
        "SD of λ₁ or μ": f"{location.std():.4g}",
        "ESS of λ₁ or μ": f"{ess(location):.0f}",
        "SD of the sum": f"{total.std():.3f}",
        "ESS of the sum per 1,000 steps": f"{1000 * ess(total) / steps.sum():.3g}",
        "Findings": ", ".join(finding.kind for finding in findings) or "none",
    }
    axes.plot(location.T, linewidth=0.6)
    axes.set(title=title, xlabel="Iteration", ylabel="μ" if single else "λ₁")

print(pd.DataFrame(rows).to_string())
options.save(figure, "three_models")
