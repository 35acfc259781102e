"""Which parameters a model, or any function, can identify. Nothing here knows of fits.

structural.py         `kf.check_identifiability`: targets → jacobian → symmetry_search → symmetries
profile_intervals.py  the intervals of `kf.profile`: profile_path, binding_bounds, penalty_profile
design.py             `kf.design`: the expected Fisher information of a task
"""
