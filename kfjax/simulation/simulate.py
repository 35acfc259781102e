"""`kf.simulate`: a model plays a task."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from kfjax.data import cells
from kfjax.data.data import Data
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.models import checks, labels, names
from kfjax.models.likelihood import Params, prepare
from kfjax.models.model import Model
from kfjax.models.scan import Decision, Scan
from kfjax.simulation.base import AbstractTask
from kfjax.simulation.replay import Replay
from kfjax.utils import devices
from kfjax.utils.modules import replace
from kfjax.utils.validation import check_int

_STANDARD_COLUMNS = ("participant", "block", "trial", "choice", "reward", "forced", "scored")
_CHUNK = 2**24  # numbers in the largest array of the participants who play at once


def simulate(
    model: Model, params: Params, task: AbstractTask | Data, *, participants: int | None = None, seed: int = 0
) -> Data:
    """Simulate people who play `task` as `model` says. The result's `schedule` has every arm's payoffs.

    Args:
        params: Each free parameter, as one number or one for each participant. With a fit's `params`, the
            simulated people keep their labels.
        task: One of `kf.tasks`, or data with a schedule, whose design is then replayed.
        participants: How many. By default, as many as `params` has values or a replayed design has people.
    """
    task = as_task(task)
    people = labels.participants_of(params)
    if participants is None:
        participants = task.participants if people and task.participants else _count(params, task)
    template = task.draw(check_int("participants", participants), check_int("seed", seed, 0))
    if people and len(people) == participants != task.participants:
        template = _labelled(template.study, list(people))
    if isinstance(model, Model) and task.participants:  # some arms' positions may show only in the whole data
        model = replace(model, learner=model.learner.placed(task.example()))
    if isinstance(model, Model) and not task.participants:
        _refuse_absent_columns(model, template)
    return play(model, params, template, seed)[0]


def _count(params: Params, task: AbstractTask) -> int:
    """As many participants as `params` has values, or else as the task is laid out for."""
    sizes = [np.size(params[name]) for name in params.keys()] if hasattr(params, "keys") else []  # noqa: SIM118
    return max(sizes) if max(sizes, default=1) > 1 else task.participants or 1


def _labelled(study: Study, people: list[Any]) -> Data:
    table = study.table.assign(participant=cells.spread(study.participant, people).array)
    return Data(dataclasses.replace(study, table=table, participants=people))


def as_task(task: Any) -> AbstractTask:
    return Replay(task) if isinstance(task, Data) else checks.as_task(task)


def play(model: Model, params: Params, template: Data, seed: int) -> tuple[Data, np.ndarray]:
    """The `template` with its free choices made by the model, and whether each choice exploited."""
    study = template.study
    with jax.enable_x64(True):
        scan, values, trials = prepare(model, params, template, specialise=True)
        _refuse_gaps(scan, values, template)
        people, length = trials.choice.shape
        rows = values, trials, study.grid.pad(study.forced, False), _schedule(study), np.arange(people)
        largest = template.n_arms * max(length, template.n_arms)  # their payoffs, or a belief's covariance
        batch = min(4 * scan.batch_size(length), 16_384, max(_CHUNK // largest, 1))
        choice, exploited = devices.map_rows(
            functools.partial(_play, scan, jax.random.key(seed)), rows, batch
        )
    if (undefined := (choice < 0) & (trials.choice >= 0)).any():
        person, trial = np.argwhere(undefined)[0]
        raise ValueError(
            f"The model's probabilities are NaN for participant {template.participants[person]!r} on trial "
            f"{trial + 1}, so their choices cannot be simulated. Check their parameters for NaN, and your "
            "own rule or learner for an overflow."
        )
    read = map(template.find, names.columns_read(scan.model))
    return Data(_with_choices(study, choice[study.participant, study.trial], read)), exploited


def _schedule(study: Study) -> np.ndarray:
    """The padded payoffs: without a copy, for a study whose rows are already in that order."""
    assert study.payoffs is not None
    people, length = len(study.participants), study.lengths.max()
    in_order = np.array_equal(study.participant * length + study.trial, np.arange(people * length))
    return study.payoffs.reshape(people, length, -1) if in_order else study.grid.pad(study.payoffs, 0.0)


def _refuse_absent_columns(model: Model, template: Data) -> None:
    for column in names.columns_read(model):
        try:
            template.find(column)
        except DataError as error:
            raise DataError(
                f"The model reads a column that this task does not give. {error} To take it from your data, "
                "simulate on kf.tasks.replay(data, payoffs=task)."
            ) from None


def _refuse_gaps(scan: Scan, values: dict[str, np.ndarray], template: Data) -> None:
    """Refuse a NaN, unless it is for a level that the participant never meets."""
    for name, value in values.items():
        if (lacking := np.isnan(value) & names.met(scan.model, template, name)).any():
            label = template.participants[lacking.argmax()]
            raise ValueError(
                f"{name} is NaN for participant {label!r}, so their choices cannot be simulated."
            )


@eqx.filter_jit
def _play(scan: Scan, key: Array, rows: Any) -> tuple[Array, Array]:
    values, trials, forced, payoffs, person = rows

    def keys(person: Array) -> Array:
        """A participant's random numbers depend on their place in the study, and not on the batch."""
        own = jax.random.fold_in(key, person)
        return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(own, jnp.arange(forced.shape[1])))

    def respond(decision: Decision, trial: Any, extra: Any) -> tuple[Any, Array, Any]:
        forced, payoffs, key = extra
        free = decision.choose(jax.random.wrap_key_data(key)).astype(jnp.int32)
        choice = jnp.where(forced | (trial.choice < 0), trial.choice, free)
        chosen = scan.one_hot(choice)
        reward = jnp.sum(jnp.where(chosen & trial.feedback, payoffs, 0))
        return (
            trial._replace(choice=choice, reward=reward),
            jnp.zeros(()),
            (choice, decision.exploits(chosen)),
        )

    return scan.play(values, trials, respond, (forced, payoffs, jax.vmap(keys)(person)))[1]


def _is_design(column: pd.Series, study: Study) -> bool:
    """Whether a column says which trials are forced or scored, or what an arm offers or pays."""
    if column.dtype.kind not in "biuf":
        return False
    values = column.to_numpy(float, na_value=np.nan)
    per_arm = [arm for each in (study.available, study.payoffs) if each is not None for arm in each.T]
    return any(
        values[0] == each[0] and (values == each).all() for each in [study.forced, study.scored, *per_arm]
    )


def _with_choices(study: Study, choice: np.ndarray, read: Iterable[str]) -> Study:
    """The study with new choices, and without columns that may describe the old, such as reaction times."""
    assert study.payoffs is not None
    table, read = study.table, {*_STANDARD_COLUMNS, *read}
    if others := [name for name in table if name not in read and not _is_design(table[name], study)]:
        block = np.cumsum(study.trials.first).reshape(study.trials.first.shape)[
            study.participant, study.trial
        ]
        varies = table[others].groupby(block).nunique().max() > 1
        table = table.drop(columns=varies.index[varies])
    reward = np.where(
        table["reward"].notna() & (choice >= 0), study.payoffs[np.arange(len(choice)), choice], np.nan
    )
    table = table.assign(choice=cells.spread(choice, study.arms).array, reward=reward)
    aliases = {old: new for old, new in study.aliases.items() if new in table}
    return dataclasses.replace(study, table=table, file=None, aliases=aliases, choice=choice)
