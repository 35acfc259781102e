"""Flipping the sign of every discrimination, ability and difficulty changes no probability."""

import models
import numpy as np
from options import parse
from scipy import special

import kfjax as kf

options = parse(__doc__)
rng = np.random.default_rng(0)
ability, difficulty = rng.normal(size=(80, 1)), np.linspace(-1, 1, 6)
correct = rng.random((80, 6)) < special.expit(2 * (ability - difficulty))

free = kf.diagnose(models.item_response, correct, **options.run)
print("With discriminations of either sign:", *free.findings, sep="\n")
options.save(free.plot(), "item_response")

positive = kf.diagnose(models.item_response, correct, positive=True, **options.run)
print("With positive discriminations:", *positive.findings or ["no finding"], sep="\n")
