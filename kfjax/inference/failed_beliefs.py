"""Name the trials on which a learner's beliefs stop being valid, as when a precision turns negative."""

import numpy as np

from kfjax.data.data import Data
from kfjax.models.model import Model
from kfjax.utils.text import listing


def explain_failures(model: Model, data: Data, valid: np.ndarray) -> str:
    """Each participant's first failure in `valid`, which is flat, and its cause."""
    study, frame = data.study, data.to_frame()
    order = np.lexsort((study.trial, study.participant))
    failed = np.flatnonzero(~study.grid.by_row(valid)[order])
    _, firsts = np.unique(study.participant[order[failed]], return_index=True)
    places, block = [], study.block[order]
    for position in failed[firsts]:
        follows = position > 0 and block[position - 1] == block[position]
        row = order[position - 1 if follows else position]
        places.append(
            f"participant {data.participants[study.participant[row]]} {'after' if follows else 'on'} trial "
            f"{frame['trial'].iloc[row]} ({study.source.place(row)})"
        )
    return f"{model.learner.name} fails for {listing(places)}. {model.learner.failure}"
