"""What a task is: something that lays out a study, with every arm's payoff on every trial."""

import abc
import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data.data import Data
from kfjax.data.study import Study
from kfjax.simulation import limits
from kfjax.utils.validation import check_int

_EXAMPLES = 200  # participants


class AbstractTask(abc.ABC):
    """The interface of a task."""

    participants: int | None = None  # if it is laid out for certain people

    @abc.abstractmethod
    def draw(self, participants: int, seed: int) -> Data:
        """A study whose `schedule` holds the payoffs, and whose free choices are only placeholders."""

    def with_trials(self, trials: int) -> "AbstractTask":
        """The same task with about so many trials for each participant."""
        raise ValueError(f"The length of {self!r} cannot be changed. Make one task for each length.")

    def example(self) -> Data:
        """A study of random choices, which shows the task's design and the scale of its rewards."""
        return self.draw(self.participants or _EXAMPLES, 0)


class Layout(NamedTuple):
    """A drawn study. Every array but `payoffs` broadcasts to participants × trials."""

    payoffs: np.ndarray
    first: np.ndarray | None = None
    forced: np.ndarray | None = None  # the arm that must be chosen, or -1
    scored: np.ndarray | None = None
    columns: dict[str, np.ndarray] | None = None


class AbstractGeneratedTask(AbstractTask):
    """A task whose design comes from its settings, which are the fields of a dataclass."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """Each participant's number of trials, and the number of arms."""

    @abc.abstractmethod
    def lay_out(self, participants: int, rng: np.random.Generator) -> Layout: ...

    def example(self) -> Data:
        return self.draw(max(min(_EXAMPLES, limits.most_participants(*self.shape)), 1), 0)

    def draw(self, participants: int, seed: int) -> Data:
        limits.check_size(participants, *self.shape)
        rng = np.random.default_rng(seed)
        return Data(_study(self.lay_out(participants, rng), rng))

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if field.type is int:
                least = 2 if field.name == "arms" else 1
                object.__setattr__(self, field.name, check_int(field.name, value, least))
            elif field.name.endswith("variance") and (value is not None or field.default is not None):
                check_variance(
                    field.name, value, None if field.type is float else getattr(self, "arms", None)
                )
            elif field.type is float and not finite(value, ()):
                raise ValueError(f"`{field.name}` must be a finite number, not {value!r}.")


def finite(value: Any, *shapes: tuple[int | None, ...]) -> bool:
    """Whether `value` holds finite numbers, in one of these shapes."""
    array = np.asarray(value)
    return array.dtype.kind in "iuf" and array.shape in shapes and bool(np.isfinite(array).all())


def check_variance(name: str, value: Any, arms: int | None = None) -> None:
    """Refuse all but one variance, or one for each of so many `arms`."""
    if not finite(value, (), (arms,)) or np.min(value) < 0:
        each = f", or one for each of the {arms} arms" if arms else ""
        raise ValueError(f"`{name}` must be a finite number of at least 0{each}, not {value!r}.")


def _study(layout: Layout, rng: np.random.Generator) -> Study:
    participants, length, arms = layout.payoffs.shape

    def rows(array: Any, default: Any = None) -> np.ndarray:
        return np.broadcast_to(default if array is None else array, (participants, length)).ravel()

    trial = np.arange(length, dtype=np.int32)
    participant = rows(np.arange(participants, dtype=np.int32)[:, None])
    first = trial == 0 if layout.first is None else layout.first
    payoffs, forced = layout.payoffs.reshape(-1, arms), rows(layout.forced, np.int32(-1))
    choice = np.where(forced >= 0, forced, rng.integers(arms, size=len(forced), dtype=np.int32)).astype(
        np.int32
    )
    columns = {"participant": participant + 1}
    if layout.first is not None:
        columns["block"] = rows(np.cumsum(first, axis=-1, dtype=np.int32))
    columns["trial"] = rows(trial + 1 - np.maximum.accumulate(np.where(first, trial, 0), axis=-1))
    columns |= {"choice": choice + 1, "reward": payoffs[np.arange(len(choice)), choice]}
    columns |= {} if layout.forced is None else {"forced": forced >= 0}
    columns |= {} if layout.scored is None else {"scored": rows(layout.scored)}
    columns |= {name: rows(values) for name, values in (layout.columns or {}).items()}
    return Study(
        table=pd.DataFrame(columns, copy=False),
        file=None,
        aliases={},
        participants=list(range(1, participants + 1)),
        arms=list(range(1, arms + 1)),
        participant=participant,
        trial=rows(trial),
        first=rows(first),
        choice=choice,
        forced=forced >= 0,
        scored=rows(layout.scored, True) & (forced < 0),
        available=None,
        payoffs=payoffs,
    )
