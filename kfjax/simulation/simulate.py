"""`kf.simulate`: a model plays a task."""

import contextlib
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
from kfjax.data.trials import Outcome, Response, Trial, unchosen_after_switch
from kfjax.errors import DataError
from kfjax.models import checks, labels
from kfjax.models.influence import level_observed
from kfjax.models.learners import one_hot
from kfjax.models.likelihood import Params, prepare
from kfjax.models.model import Model
from kfjax.models.scan import Scan, Step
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
        model = replace(model, learner=model.learner.bind_data(task.example()))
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
        scan, values, trials = prepare(model, params, template, specialise=True, responses=False)
        _refuse_gaps(model, values, template)
        people, length = trials.choice.shape
        rows = values, trials, study.grid.pad(study.forced, False), _schedule(study), np.arange(people)
        largest = template.n_arms * max(length, template.n_arms)  # their payoffs, or a belief's covariance
        batch = min(4 * scan.batch_size(length), 16_384, max(_CHUNK // largest, 1))
        response, exploited = devices.map_rows(
            functools.partial(_play, scan, jax.random.key(seed)), rows, batch
        )
    choice = response.choice
    if (undefined := (choice < 0) & (trials.choice >= 0)).any():
        person, trial = np.argwhere(undefined)[0]
        raise ValueError(
            f"The model's probabilities are NaN for participant {template.participants[person]!r} on trial "
            f"{trial + 1}, so their choices cannot be simulated. Check their parameters for NaN, and your "
            "own rule or learner for an overflow."
        )
    read = map(template.find, model.table.columns)
    played = _with_choices(study, choice[template.positions()], read)
    return Data(_with_responses(played, response.values, template)), exploited


def _schedule(study: Study) -> np.ndarray:
    """The padded payoffs: without a copy, for a study whose rows are already in that order."""
    assert study.payoffs is not None
    people, length = len(study.participants), study.lengths.max()
    in_order = np.array_equal(study.participant * length + study.trial, np.arange(people * length))
    return study.payoffs.reshape(people, length, -1) if in_order else study.grid.pad(study.payoffs, 0.0)


def _refuse_absent_columns(model: Model, template: Data) -> None:
    for column in model.table.columns:
        try:
            template.find(column)
        except DataError as error:
            raise DataError(
                f"The model reads a column that this task does not give. {error} To take it from your data, "
                "simulate on kf.tasks.replay(data, payoffs=task)."
            ) from None


def _refuse_gaps(model: Model, values: dict[str, np.ndarray], template: Data) -> None:
    """Refuse a NaN, unless it is for a level that the participant never meets."""
    for name, value in values.items():
        if (lacking := np.isnan(value) & level_observed(model, template, name)).any():
            label = template.participants[lacking.argmax()]
            raise ValueError(
                f"{name} is NaN for participant {label!r}, so their choices cannot be simulated."
            )


@eqx.filter_jit
def _play(scan: Scan, key: Array, rows: Any) -> tuple[Response, Array]:
    values, trials, forced, payoffs, person = rows

    def keys(person: Array) -> Array:
        """A participant's random numbers depend on their place in the study, and not on the batch."""
        own = jax.random.fold_in(key, person)
        return jax.random.key_data(jax.vmap(jax.random.fold_in, (None, 0))(own, jnp.arange(forced.shape[1])))

    def respond(step: Step, trial: Trial, extra: Any) -> tuple[Trial, Array, Any]:
        forced, payoffs, key_data = extra
        key, planned = jax.random.wrap_key_data(key_data), trial.response.choice
        free = step.distribution.sample_choice(key).astype(jnp.int32)
        choice = jnp.where(forced | (planned < 0), planned, free)
        response = Response(choice, step.distribution.sample_parts(key, choice), {})
        trial = trial._replace(response=response, outcome=_outcome(trial.outcome, planned, choice, payoffs))
        return trial, jnp.zeros(()), (response, step.agent.latents(step.state, trial)["exploited"])

    return scan.run(values, trials, respond, (forced, payoffs, jax.vmap(keys)(person)))[1]


def _outcome(planned: Outcome, before: Array, after: Array, payoffs: Array) -> Outcome:
    """What a trial shows of these payoffs, if the arm `after` is chosen instead of `before`."""
    chosen = one_hot(after, len(payoffs))
    outcome = planned._replace(reward=jnp.sum(jnp.where(chosen & planned.feedback, payoffs, 0)))
    if planned.unchosen_feedback is None:
        return outcome
    shown = unchosen_after_switch(planned.unchosen_feedback, one_hot(before, len(payoffs)), chosen)
    return outcome._replace(unchosen_reward=jnp.where(shown, payoffs, 0), unchosen_feedback=shown)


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
    unchosen = None
    if study.unchosen is not None:
        before, after = (np.arange(len(study.arms))[None] == each[:, None] for each in (study.choice, choice))
        shown = unchosen_after_switch(~np.isnan(study.unchosen), before, after)
        unchosen = np.where(shown, study.payoffs, np.nan)
    return dataclasses.replace(
        study, table=table, file=None, aliases=aliases, choice=choice, unchosen=unchosen
    )


def _with_responses(study: Study, drawn: dict[str, np.ndarray], template: Data) -> Study:
    """The study with a column for each further response. It is blank wherever the template's is."""
    columns = {}
    for name, values in drawn.items():
        recorded = study.choice >= 0
        with contextlib.suppress(DataError):
            name = template.find(name)
            recorded &= template.study.recorded(name)[template.positions()]
        columns[name] = np.where(recorded, values[template.positions()], np.nan)
    return dataclasses.replace(study, table=study.table.assign(**columns)) if columns else study
