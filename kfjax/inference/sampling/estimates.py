"""Draws as rows of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def estimates(draws: Mapping[Any, np.ndarray], level: float) -> pd.DataFrame:
    """The posterior `mean`, `sd` and `median` of each, and the central interval from `lower` to `upper`."""
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, as 0.95 does, not {level!r}.")
    shares = [0.5, (1 - level) / 2, (1 + level) / 2]
    rows = [[each.mean(), each.std(), *np.quantile(each, shares)] for each in draws.values()]
    return pd.DataFrame(rows, pd.Index(list(draws)), ["mean", "sd", "median", "lower", "upper"], float)
