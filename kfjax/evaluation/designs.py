"""The task that simulated people play: the one given, or the design of some data."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from kfjax.data.dataset import Data
from kfjax.errors import DataError
from kfjax.models import checks
from kfjax.simulation.design import AbstractTask, whole_number
from kfjax.simulation.replay import Matched, Replay


def own_design(data: Data) -> Replay:
    """The data's design and schedule. A schedule of true means gets as much noise as the rewards show.

    An arm that has often been chosen, and has always paid exactly its mean, gets none.
    """
    replay, study = Replay(data), data.study
    assert study.payoffs is not None
    reward = study.table["reward"].to_numpy()
    rows = np.flatnonzero((study.choice >= 0) & ~np.isnan(reward))
    if not len(rows) or np.allclose(reward[rows], scheduled := study.payoffs[rows, study.choice[rows]]):
        return replay
    arm, errors = study.choice[rows], (reward[rows] - scheduled) ** 2
    safe = [np.sum(arm == each) >= 30 and not errors[arm == each].any() for each in range(data.n_arms)]
    noise = float(errors[~np.take(safe, arm)].mean())
    if noise > 2 * reward[rows].var():
        raise DataError(
            "The data's `schedule` is far from the rewards that the chosen arms paid. Check that its columns "
            "follow the order of the arms, and are in the rewards' units."
        )
    return dataclasses.replace(
        replay, noise_variance=[0.0 if each else noise for each in safe] if any(safe) else noise
    )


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
    noise = np.max(task.noise_variance or getattr(task.payoffs, "noise_variance", 0))
    return "the data's own design and schedule" + f", with noise of variance {noise:.3g} added" * bool(noise)


def sizes(name: str, values: int | Sequence[int], least: int = 1) -> list[int]:
    """One whole number or several, in rising order."""
    found = sorted(
        {whole_number(name, each, least) for each in (values if np.iterable(values) else [values])}
    )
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
    shortened = data.scoring(data.study.trial < trials)
    if not shortened.study.scored.any():
        raise ValueError(f"None of the first {trials} trials is scored. Ask for more `trials`.")
    return shortened


def _length(task: AbstractTask) -> int:
    return int(task.draw(task.participants or 1, 0).study.lengths.max())
