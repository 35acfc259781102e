"""The arrays that models compute on: one `Trial`, and many participants' `Trials`."""

import functools
import math
import zlib
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Scalar

from kfjax.data.padding import fill_padding


class Inputs(NamedTuple):
    """What is known before responding.

    Attributes:
        first: Whether a block starts here.
        available: The arms on offer, or None if all always are.
        columns: Conditions and known values by column, with text as its `level_code`.
    """

    first: Bool[Array, ""]
    available: Bool[Array, " arms"] | None
    columns: dict[str, Scalar]


class Response(NamedTuple):
    """What the participant did.

    Attributes:
        choice: The index of the chosen arm, or −1 if there is none.
        values: Further parts of the response by column, such as a time or a rating.
        recorded: Whether each of those was recorded. Where it was not, its value only holds the place.
    """

    choice: Int[Array, ""]
    values: dict[str, Scalar]
    recorded: dict[str, Bool[Array, ""]]


class Outcome(NamedTuple):
    """What was shown after the response, for each arm. A reward that was not shown is 0.

    The chosen arm's is kept apart from the others', since most studies show nothing else, and one number is
    much less to store than one for each arm.

    Attributes:
        reward, feedback: What the chosen arm paid, and whether that was shown.
        unchosen_reward, unchosen_feedback: The same for the other arms, or None if none is ever shown.
        cancelled: How much of each arm's gain a loss on the same trial cancels, or None if none ever does. So
            the gain is max(reward, 0) + `cancelled`, and the loss is max(−reward, 0) + `cancelled`. It may be
            known for an arm that was not shown.
    """

    reward: Scalar
    feedback: Bool[Array, ""]
    unchosen_reward: Float[Array, " arms"] | None = None
    unchosen_feedback: Bool[Array, " arms"] | None = None
    cancelled: Float[Array, " arms"] | None = None

    # In these methods a choice is true for its one arm. They take NumPy or JAX arrays, of one trial or many.

    def seen(self, chosen: Any) -> Any:
        """Whether each arm's reward was shown, chosen or not."""
        own = chosen & self.feedback[..., None]
        return own if self.unchosen_feedback is None else own | self.unchosen_feedback

    def by_arm(self, chosen: Any) -> Any:
        """What each arm showed, chosen or not, with NaN for nothing."""
        xp = np if isinstance(chosen, np.ndarray) else jnp
        others: Any = np.nan
        if self.unchosen_reward is not None and self.unchosen_feedback is not None:
            others = xp.where(self.unchosen_feedback, self.unchosen_reward, np.nan)
        return xp.where(chosen & self.feedback[..., None], self.reward[..., None], others)

    def after_switch(self, before: Any, after: Any, payoffs: Any) -> "Outcome":
        """What the trial shows of each arm's `payoffs`, if `after` is chosen instead of `before`."""
        xp = np if isinstance(after, np.ndarray) else jnp
        reward: Any = xp.where(after & self.feedback[..., None], payoffs, 0).sum(axis=-1)
        if self.unchosen_feedback is None:
            return self._replace(reward=reward)
        shown = unchosen_after_switch(self.unchosen_feedback, before, after)
        return self._replace(
            reward=reward, unchosen_reward=xp.where(shown, payoffs, 0), unchosen_feedback=shown
        )


class Trial(NamedTuple):
    """One participant's one trial, in the order in which it happens. Only a `scored` response is fitted."""

    inputs: Inputs
    response: Response
    outcome: Outcome
    scored: Bool[Array, ""]


class Trials(NamedTuple):
    """Participants' trials in order, padded at the end to one length. No array holds NaN.

    The fields are those of a `Trial`, side by side. Padding is a missed trial with every arm on offer. *Flat*
    trials have no padding, and one axis in place of the first two: see `Grid`.
    """

    choice: Int[np.ndarray, "participants trials"]
    reward: Float[np.ndarray, "participants trials"]
    feedback: Bool[np.ndarray, "participants trials"]
    scored: Bool[np.ndarray, "participants trials"]
    first: Bool[np.ndarray, "participants trials"]
    available: Bool[np.ndarray, "participants trials arms"] | None
    unchosen_reward: Float[np.ndarray, "participants trials arms"] | None
    unchosen_feedback: Bool[np.ndarray, "participants trials arms"] | None
    columns: dict[str, Float[np.ndarray, "participants trials"]]
    responses: dict[str, Float[np.ndarray, "participants trials"]]
    recorded: dict[str, Bool[np.ndarray, "participants trials"]]
    cancelled: Float[np.ndarray, "participants trials arms"] | None = None

    def grouped(self) -> Trial:
        """The same arrays as a `Trial` whose leaves all start with the axes of participants and trials."""
        fields: Any = self
        return Trial(
            Inputs(fields.first, fields.available, fields.columns),
            Response(fields.choice, fields.responses, fields.recorded),
            Outcome(
                fields.reward,
                fields.feedback,
                fields.unchosen_reward,
                fields.unchosen_feedback,
                fields.cancelled,
            ),
            fields.scored,
        )

    def with_missed_padding(self, real: Bool[np.ndarray, "participants trials"]) -> "Trials":
        """Make a missed trial, in place, of each that is not `real`. Columns stay, to keep values valid."""
        blank = functools.partial(fill_padding, real=real)
        jax.tree.map(blank, self._replace(columns={}, responses={}))
        blank(self.choice, fill=-1)
        if self.available is not None:
            blank(self.available, fill=True)
        return self

    @property
    def n_shown(self) -> Int[np.ndarray, "participants trials"]:
        """How many arms' rewards each trial showed."""
        chosen = self.feedback.astype(np.int8)
        return chosen if self.unchosen_feedback is None else chosen + self.unchosen_feedback.sum(axis=-1)

    def shown_rewards(self) -> tuple[Int[np.ndarray, " shown"], Float[np.ndarray, " shown"]]:
        """The arm and the size of every reward that was shown, chosen or not."""
        arms, rewards = self.choice[self.feedback], self.reward[self.feedback]
        if self.unchosen_reward is None or self.unchosen_feedback is None:
            return arms, rewards
        return (
            np.append(arms, np.nonzero(self.unchosen_feedback)[-1]),
            np.append(rewards, self.unchosen_reward[self.unchosen_feedback]),
        )


def unchosen_after_switch(shown: Any, before: Any, after: Any) -> Any:
    """Which unchosen arms are shown if the arm `after` is chosen instead of `before`: the two trade places.

    So full feedback stays full, and every trial shows as many arms as it did. All three are true or false for
    each arm, on the last axis of NumPy or JAX arrays.
    """
    was_shown = (shown & after).any(axis=-1, keepdims=True)
    return (shown | (before & was_shown)) & ~after


def level_code(label: str) -> float:
    """The number that stands for `label` in a column's array.

    It depends on the label alone, so a function compiled for one data set stays right on another. Numbers
    stand for themselves, true and false for 1 and 0, and other text for a checksum that is exact in float32.
    """
    if label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    if (number := as_number(label)) is not None:
        return number
    return float(zlib.crc32(label.encode(errors="replace")) & 0xFFFFFF)


def as_number(label: str) -> float | None:
    """The finite number that a level's label spells, if it spells one."""
    try:
        number = float(label)
    except ValueError:
        return None
    return number if math.isfinite(number) and "_" not in label else None  # Python reads "1_2" as 12
