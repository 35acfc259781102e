"""The task that simulated people play: the one given, or the design of some data."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from kfjax.data.data import Data
from kfjax.evaluation.noise import NoiseByBlock, TwoOutcomes, own_design
from kfjax.models import checks
from kfjax.simulation.base import AbstractTask
from kfjax.simulation.replay import Matched, Replay
from kfjax.utils.validation import check_int


def recovery_task(task: Any, source: Any) -> AbstractTask:
    """`task`, or else the design of the source's data, with stand-in payoffs if it has no schedule."""
    task = getattr(source, "data", None) if task is None else task
    if task is None:
        raise TypeError(
            "A model needs a task to play, such as kf.tasks.restless(), or data whose design to use."
        )
    if isinstance(task, Data):
        return Matched(task) if task.study.payoffs is None else own_design(task)
    return checks.as_task(task)


def described(task: AbstractTask) -> str:
    """A task in words that follow "played"."""
    if isinstance(task, Matched):
        return "the data's own design, with stand-in payoffs from random walks that match its rewards"
    if not isinstance(task, Replay):
        return f"a {type(task).__name__} task"
    if task.payoffs is not None and not isinstance(task.payoffs, Replay):
        return f"the data's own design, with new payoffs from {described(task.payoffs)}"
    own = "the data's own design and schedule"
    paying = task.payoffs or task
    if isinstance(paying, TwoOutcomes):
        return f"{own}, read as the chances of its two rewards"
    if isinstance(paying, NoiseByBlock):
        return f"{own}, with the noise that each arm showed in each block"
    noise = np.max(task.noise_variance or paying.noise_variance)
    most = "up to " if np.ndim(paying.noise_variance) else ""
    return f"{own}, with noise of variance {most}{noise:.3g} added" if noise else own


def sizes(name: str, values: int | Sequence[int], least: int = 1) -> list[int]:
    """One whole number or several, in rising order."""
    found = sorted({check_int(name, each, least) for each in (values if np.iterable(values) else [values])})
    if not found:
        raise ValueError(f"`{name}` is empty.")
    return found


def lasting(task: AbstractTask, trials: int) -> AbstractTask:
    """The task with at least so many trials, and not many more if its length can be changed."""
    if (length := _length(task)) >= trials:
        with contextlib.suppress(ValueError):
            return shorter if _length(shorter := task.with_trials(trials)) >= trials else task
        return task
    if task.participants:
        raise ValueError(
            f"The data's own design has only {length} trials, not {trials}. Give a task instead."
        )
    asked = trials
    while _length(longer := task.with_trials(asked)) < trials:  # it rounds to whole blocks
        asked += 1
    return longer


def first_trials(data: Data, trials: int) -> Data:
    """The data with only each person's first trials scored. Its shape stays, so nothing compiles again."""
    study = data.study
    shortened = data.scoring((study.trial if study.time is None else study.time) < trials)
    if not shortened.study.scored.any():
        raise ValueError(f"None of the first {trials} trials is scored. Ask for more `trials`.")
    return shortened


def _length(task: AbstractTask) -> int:
    return int(task.draw(task.participants or 1, 0).study.lengths.max())
