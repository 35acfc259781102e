"""Fit Kalman-filter bandit models to people's choices.

The public names are listed in `__init__.pyi` and load on first use, so importing kfjax is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
