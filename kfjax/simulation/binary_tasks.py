"""Tasks whose arms pay a win or a loss."""

import dataclasses
from typing import Any, Self

import numpy as np

from kfjax.simulation.base import BEST_ARM, AbstractGeneratedTask, Layout, find_best_arm, is_finite
from kfjax.utils.validation import check_int

_USUAL_TRIALS = 100


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class AbstractBinaryTask(AbstractGeneratedTask):
    """Each arm wins with a probability that is the same for everyone, independently on every trial."""

    rewards: tuple[float, float] = (0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (is_finite(self.rewards, (2,)) and self.rewards[0] < self.rewards[1]):
            raise ValueError(f"`rewards` must be a loss and then a win, as in (-1, 1), not {self.rewards!r}.")

    def _lay_out(self, probabilities: np.ndarray, participants: int, rng: np.random.Generator) -> Layout:
        """From probabilities of trials × arms, or blocks × trials × arms."""
        trials, arms = probabilities.shape[-2:]
        course, best = probabilities.reshape(-1, arms), find_best_arm(probabilities)
        payoffs = rng.random((participants, *course.shape))
        payoffs[...] = np.where(payoffs < course, self.rewards[1], self.rewards[0])
        first = np.arange(len(course)) % trials == 0 if probabilities.ndim == 3 else None
        label = best.ravel() + 1 if best.min() >= 0 else np.where(best < 0, np.nan, best + 1).ravel()
        return Layout(payoffs, first, columns={BEST_ARM: label} if np.diff(best).any() else None)


@dataclasses.dataclass(frozen=True, eq=False)
class Bernoulli(AbstractBinaryTask):
    """Arms that pay 1 with given probabilities, and otherwise 0.

    If the likeliest arm changes within a block, the column `best_arm` names it on each trial.

    Args:
        probabilities: Of a win: one for each arm, trials × arms, or blocks × trials × arms.
        trials: In each block, if there is one probability for each arm. By default 100, or where the task
            only supplies a replay's payoffs, as many as the data have.
        blocks: How many times to repeat them, with beliefs reset, unless they have blocks already.
        rewards: What a loss and a win pay, such as `(-1, 1)`.
        feedback: `"full"` shows every arm's payoff after each choice, and `"partial"` only the chosen one's.

    Returns:
        A task for `kf.simulate` and the other verbs.

    Example:
        >>> kf.tasks.bernoulli([0.3, 0.1], trials=20, blocks=4).shape  # trials and arms
        (80, 2)
    """

    probabilities: Any = dataclasses.field(default=(0.75, 0.25), repr=False)
    trials: int | None = dataclasses.field(default=None, kw_only=True)
    blocks: int | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        forms = "one for each arm, trials × arms or blocks × trials × arms"
        given = _as_probabilities(self.probabilities, (1, 2, 3), forms)
        object.__setattr__(self, "probabilities", given)
        for name, axis in ("trials", -2), ("blocks", -3):
            if (size := getattr(self, name)) is None:
                continue
            if check_int(name, size) and given.ndim >= -axis and size != given.shape[axis]:
                raise ValueError(f"`{name}` is {size}, but the probabilities are for {given.shape[axis]}.")

    @property
    def shape(self) -> tuple[int, int]:
        return int(np.prod(self._course.shape[:-1])), self._course.shape[-1]

    def lay_out(self, participants: int, rng: np.random.Generator) -> Layout:
        return self._lay_out(self._course, participants, rng)

    def pay_any_design(self, rows: int, seed: int) -> np.ndarray | None:
        if self.probabilities.ndim > 1 or self.trials or self.blocks:
            return None
        return self._lay_out(self.probabilities[None], rows, np.random.default_rng(seed)).payoffs[:, 0]

    def with_trials(self, trials: int) -> Any:
        if self.blocks and self.probabilities.ndim < 3:
            blocks = round(check_int("trials", trials) / self._course.shape[1])
            return dataclasses.replace(self, blocks=max(blocks, 1))
        if self.probabilities.ndim == 1:
            return dataclasses.replace(self, trials=trials)
        return super().with_trials(trials)

    @property
    def _course(self) -> np.ndarray:
        course = self.probabilities
        if course.ndim == 1:
            course = np.broadcast_to(course, (self.trials or _USUAL_TRIALS, len(course)))
        return np.broadcast_to(course, (self.blocks, *course.shape[-2:])) if self.blocks else course


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Reversal(AbstractBinaryTask):
    """Probabilistic reversal learning: two arms pay 1 or 0, and trade their probabilities at fixed times.

    Beliefs carry on across reversals. The column `best_arm` names the likelier arm on each trial.

    Args:
        trials: How many in all.
        reverse_every: The number of trials from one reversal to the next.
        probabilities: Of a win on each arm, at first.
        rewards: What a loss and a win pay, such as `(-1, 1)`.
        feedback: `"full"` shows every arm's payoff after each choice, and `"partial"` only the chosen one's.

    Returns:
        A task for `kf.simulate` and the other verbs.

    Example:
        >>> kf.tasks.reversal(trials=6, reverse_every=2).draw(1, seed=0).to_frame()["best_arm"].tolist()
        [1, 1, 2, 2, 1, 1]
    """

    trials: int = 160
    reverse_every: int = 20
    probabilities: tuple[float, float] = (0.8, 0.2)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(_as_probabilities(self.probabilities, (1,), "a pair")) != 2:
            raise ValueError("`probabilities` must be a pair. For more arms, use kf.tasks.bernoulli.")

    @property
    def shape(self) -> tuple[int, int]:
        return self.trials, 2

    def lay_out(self, participants: int, rng: np.random.Generator) -> Layout:
        pair = np.asarray(self.probabilities, float)
        is_reversed = np.arange(self.trials) // self.reverse_every % 2 == 1
        return self._lay_out(np.where(is_reversed[:, None], pair[::-1], pair), participants, rng)

    def with_trials(self, trials: int) -> Self:
        return dataclasses.replace(self, trials=trials)


def _as_probabilities(given: Any, dimensions: tuple[int, ...], forms: str) -> np.ndarray:
    try:
        array = np.array(given, dtype=float)
    except (TypeError, ValueError):
        array = np.zeros(0)
    if array.ndim not in dimensions or array.shape[-1] < 2 or not array.size:
        raise ValueError(f"`probabilities` must be numbers for two or more arms: {forms}.")
    if (wrong := ~((array >= 0) & (array <= 1))).any():
        raise ValueError(f"`probabilities` must be from 0 to 1, not {array[wrong][0]:g}.")
    return array
