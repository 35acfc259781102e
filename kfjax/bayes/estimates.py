"""Draws as rows of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd


def estimates(draws: Mapping[Any, np.ndarray | None], level: float) -> pd.DataFrame:
    """The posterior `mean`, `sd` and `median` of each, and the central interval from `lower` to `upper`.

    None, for what cannot be known, gives a blank row.
    """
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, as 0.95 does, not {level!r}.")
    shares = [0.5, (1 - level) / 2, (1 + level) / 2]
    rows = [
        [np.nan] * 5 if each is None else [each.mean(), each.std(), *np.quantile(each, shares)]
        for each in draws.values()
    ]
    return pd.DataFrame(rows, pd.Index(list(draws)), ["mean", "sd", "median", "lower", "upper"], float)
