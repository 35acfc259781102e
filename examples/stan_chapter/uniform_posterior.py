"""A parameter on [0, 1] that the data say nothing about has a proper posterior: its prior."""

import models
from options import parse

import kfjax as kf

options = parse(__doc__)
diagnosis = kf.diagnose(models.uninformed, models.normal_data(), **options.run)
print(diagnosis)
options.save(diagnosis.plot(), "uniform_posterior")
