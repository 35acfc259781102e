"""A task in which one trial can bring both a gain and a loss."""

import dataclasses
from typing import Any, Self

import numpy as np

from kfjax.data.data import Data
from kfjax.models import checks
from kfjax.simulation.base import BEST_ARM, AbstractTask
from kfjax.simulation.replay import borrow_payoffs, pay_parts, second_seed


@dataclasses.dataclass(frozen=True, eq=False)
class GainLoss(AbstractTask):
    """Each arm pays a gain from one task and, independently, a loss from another (Seymour et al. 2012).

    Args:
        gains: The task that gives the design, the feedback and the gains.
        losses: A task with as many arms and trials. Its payoffs are the losses, whatever their sign.

    Returns:
        A task for `kf.simulate` and the other verbs. Its data have the net as `reward`, and the two parts
        as `gain` and `loss`.

    Example:
        >>> task = kf.tasks.gain_loss(kf.tasks.bernoulli([0.7, 0.3]), kf.tasks.bernoulli([0.2, 0.4]))
        >>> kf.simulate(model, params, task).to_frame().columns.tolist()
        ['participant', 'trial', 'choice', 'reward', 'gain', 'loss']
    """

    gains: AbstractTask
    losses: AbstractTask

    def __post_init__(self) -> None:
        checks.as_task(self.losses)
        object.__setattr__(self, "participants", checks.as_task(self.gains).participants)

    @property
    def feedback(self) -> Any:
        return getattr(self.gains, "feedback", None)

    def draw(self, participants: int, seed: int) -> Data:
        # The best arm for gains alone need not be the best.
        study = self.gains.draw(participants, seed).study.drop_columns([BEST_ARM])
        losses: Any = borrow_payoffs(self.losses, study, second_seed(seed)).payoffs
        study = pay_parts(study, study.payoffs, -np.abs(losses))
        payoffs: Any = study.payoffs
        reward = np.where(np.isnan(study.reward), np.nan, payoffs[np.arange(len(payoffs)), study.choice])
        unchosen = None if study.unchosen is None else np.where(np.isnan(study.unchosen), np.nan, payoffs)
        return Data(study.with_outcomes(study.choice, reward, unchosen))

    def with_trials(self, trials: int) -> Self:
        return type(self)(self.gains.with_trials(trials), self.losses.with_trials(trials))
