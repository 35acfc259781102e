"""The padded arrays that models compute on."""

import math
import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int


class Trials(NamedTuple):
    """Every participant's trials in order, padded at the end to one length. No array holds NaN.

    Attributes:
        choice: The index of the chosen arm; -1 on missed trials and padding.
        reward: What the choice paid; 0 wherever there is no feedback.
        feedback: A choice with a reward, which teaches.
        scored: A free choice that enters the likelihood.
        first: The first trial of a block.
        available: The arms on offer, or None if all always are. All true on padding and gaps.
        columns: Further columns by name, with text as its `level_code`.
    """

    choice: Int[np.ndarray, "participants trials"]
    reward: Float[np.ndarray, "participants trials"]
    feedback: Bool[np.ndarray, "participants trials"]
    scored: Bool[np.ndarray, "participants trials"]
    first: Bool[np.ndarray, "participants trials"]
    available: Bool[np.ndarray, "participants trials arms"] | None
    columns: dict[str, Float[np.ndarray, "participants trials"]]


def level_code(label: str) -> float:
    """The number that stands for `label` in a column's array.

    It depends on the label alone, so a function compiled for one data set stays right on another. Numbers
    stand for themselves, true and false for 1 and 0, and other text for a checksum that is exact in float32.
    """
    if label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    try:
        number = float(label)
    except ValueError:
        number = math.nan
    if math.isfinite(number) and "_" not in label:  # Python reads "1_2" as 12
        return number
    return float(zlib.crc32(label.encode(errors="replace")) & 0xFFFFFF)
