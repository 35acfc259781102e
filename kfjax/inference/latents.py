"""`kf.latents`: what the model believed on each trial, as a table for regressors and plots."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Scalar

from kfjax.data.data import Data
from kfjax.data.trials import Trials
from kfjax.models import checks, names
from kfjax.models.chunks import Values
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.learners import AbstractLearner, Chosen, DeltaRule, KalmanFilter, NoLearning
from kfjax.models.likelihood import Params, prepare
from kfjax.models.model import Model
from kfjax.models.parameters import LIMITS
from kfjax.models.rules import total_uncertainty
from kfjax.models.scan import Decision, Scan
from kfjax.utils import devices

_LINEAR = (KalmanFilter, GaussianProcess, DeltaRule, NoLearning)
_STEP = 0.1  # along a symmetry, in a parameter's unit or relative to its value


def latents(model: Any, params: Params | None = None, data: Data | None = None) -> pd.DataFrame:
    """The data's table, in its own order, with the beliefs and probabilities before each choice.

    Call it as `latents(model, params, data)`, or as `latents(result)` with a fit or a posterior.
    docs/models.md defines the columns. Those that need a variance are left out if the learner has none.
    With a result, values that its model's symmetries leave arbitrary are blank, and `attrs["note"]` says why.
    """
    note, structure = "", None
    if params is None and data is None and hasattr(model, "params"):
        note, structure = model.scale_note(regressors=True), model.identifiability
        model, params, data = model.model, model.params, model.data
    if params is None or data is None:
        raise TypeError(
            "Call kf.latents(model, params, data), or kf.latents(result) with a fit or a posterior."
        )
    study = checks.as_data(data).study
    arrays = trial_arrays(model, params, data)
    if structure is not None and _blank_arbitrary(arrays, structure.symmetries, model, params, data):
        note = f"Values that the data cannot determine are blank. {structure.explanation()} {note}".strip()
    rows = {name: array[data.positions()] for name, array in arrays.items()}
    frame = data.to_frame()
    reward = frame["reward"].to_numpy()
    offered = np.ones(rows["mean"].shape, bool) if study.available is None else study.available
    columns = _columns(rows, study.choice, reward, offered, data.arms)
    frame = frame.rename(columns={name: f"{name}_original" for name in columns})
    frame = pd.concat([frame, pd.DataFrame(columns)], axis=1)
    frame.attrs.update({"note": note} if note else {})
    return frame


def _blank_arbitrary(
    arrays: dict[str, np.ndarray], symmetries: list[Any], model: Model, params: Params, data: Data
) -> bool:
    """Put NaN wherever equally good parameters give another value, and say whether there was any."""
    found = {name: np.zeros(array.shape, bool) for name, array in arrays.items() if name != "exploited"}
    for symmetry in symmetries:
        other = trial_arrays(model, {**params, **_equivalent(model, params, symmetry)}, data)
        for name, moved in found.items():
            size = np.max(np.abs(arrays[name]), where=np.isfinite(arrays[name]), initial=0)
            rounding = 0 if name in ("variance", "total_uncertainty") else 1e-10 * size
            moved |= ~np.isclose(other[name], arrays[name], rtol=1e-6, atol=rounding, equal_nan=True)
    found["log_probability"][data.trials().scored] = False  # a symmetry keeps these, by its definition
    arrays |= {name: np.where(moved, np.nan, arrays[name]) for name, moved in found.items()}
    return any(moved[data.positions()].any() for moved in found.values())


def _equivalent(model: Model, params: Params, symmetry: Any) -> dict[str, np.ndarray]:
    """The symmetry's parameters a step along it. Where its formula is unknown, each just takes a step."""
    moved = {}
    for name in symmetry.parameters:
        value, unit = params[name], model.ranges[name].unit
        support = model.declared[names.base(name)].support
        if symmetry.kind == "scaling":
            value = value * (1 + _STEP) ** symmetry.exponents[name]
        elif symmetry.kind == "shift":
            value = value + _STEP * model.ranges[symmetry.pivot].unit * symmetry.shifts[name]
        else:
            value = value + _STEP * unit * np.where((support == "unit") & (value > 0.5), -1, 1)
        moved[name] = np.clip(value, *LIMITS[support])
    return moved


def trial_arrays(model: Any, params: Params, data: Data) -> dict[str, np.ndarray]:
    """Each trial's means, variances, probabilities, gain and predicted reward, as padded arrays."""
    with jax.enable_x64(True):
        scan, values, trials = prepare(model, params, data, specialise=True)
        batch = min(scan.batch_size(trials.choice.shape[1]), 1024)
        return devices.map_rows(functools.partial(_arrays, scan), (values, trials), batch)


@eqx.filter_jit
def _arrays(scan: Scan, rows: tuple[Values, Trials]) -> dict[str, Array]:
    def respond(decision: Decision, trial: Any, _: None) -> tuple[Any, Array, dict[str, Array]]:
        chosen, belief = scan.one_hot(trial.choice), decision.belief
        record = {"mean": belief.mean, "log_probability": decision.log_probabilities()}
        record["exploited"] = decision.exploits(chosen)
        record["prediction"] = _chosen_mean(decision.learner, decision.state, chosen)
        record["gain"] = _gain(decision.learner, decision.state, chosen, trial.reward)
        if belief.variance is not None:
            record["variance"] = belief.variance
        if decision.first_variance is not None:
            record["total_uncertainty"] = total_uncertainty(jnp.sum(belief.variance), decision.first_variance)
        return trial, jnp.zeros(()), record

    return scan.play(*rows, respond)[1]


def _chosen_mean(learner: AbstractLearner, state: Any, chosen: Chosen) -> Scalar:
    return jnp.sum(jnp.where(chosen, learner.belief(state).mean, 0))


def _gain(learner: AbstractLearner, state: Any, chosen: Chosen, reward: Scalar) -> Scalar:
    """How far the chosen arm's mean moves for each unit of prediction error.

    It is the slope of an update that is linear from the prediction to the reward. For any other update it is
    the change in the mean over the prediction error, or NaN if there was no error.
    """

    def updated(reward: Scalar) -> Scalar:
        return _chosen_mean(learner, learner.learn(state, chosen, reward), chosen)

    after, slope = jax.jvp(updated, (reward,), (jnp.ones_like(reward),))
    if type(learner) in _LINEAR:
        return slope
    before = _chosen_mean(learner, state, chosen)
    error, rounding = reward - before, 1e-12 * (jnp.abs(reward) + jnp.abs(before) + jnp.abs(after))
    # A slope of 0 may be the flat part of a step, as when a learner counts wins.
    far = 1 + jnp.abs(reward)
    unmoved = (after == before) & (updated(reward - far) == before) & (updated(reward + far) == before)
    linear = (jnp.abs(after - updated(before) - slope * error) <= rounding) & ((slope != 0) | unmoved)
    return jnp.where(linear, slope, jnp.where(jnp.abs(error) > rounding, (after - before) / error, jnp.nan))


def _columns(
    rows: dict[str, np.ndarray], choice: np.ndarray, reward: np.ndarray, offered: np.ndarray, arms: list[Any]
) -> dict[str, Any]:
    def chosen(values: np.ndarray) -> np.ndarray:
        return np.where(choice >= 0, values[np.arange(len(choice)), choice], np.nan)

    per_arm: dict[str, np.ndarray] = {name: rows[name] for name in ("mean", "variance") if name in rows}
    per_arm["probability"] = np.exp(rows["log_probability"])
    columns = {f"{name}_{arm}": each[:, i] for name, each in per_arm.items() for i, arm in enumerate(arms)}
    columns |= {f"chosen_{name}": chosen(each) for name, each in per_arm.items()}
    columns["chosen_log_probability"] = chosen(rows["log_probability"])
    feedback = (choice >= 0) & ~np.isnan(reward)
    columns["gain"] = np.where(feedback, rows["gain"], np.nan)
    columns["prediction_error"] = np.where(feedback, reward - rows["prediction"], np.nan)
    if len(arms) == 2:
        columns["value_difference"] = rows["mean"][:, 0] - rows["mean"][:, 1]
    if "variance" in rows:
        sd = np.sqrt(rows["variance"])
        total = np.sqrt(np.sum(sd**2, axis=1, where=offered))
        # The hybrid rule has its own, so that V/TU is the regressor that it used.
        columns["total_uncertainty"] = np.where(
            offered.all(axis=1), rows.get("total_uncertainty", total), total
        )
        if len(arms) == 2:
            columns["relative_uncertainty"] = sd[:, 0] - sd[:, 1]
        others = offered.sum(axis=1) - 1
        others_sd = (np.sum(sd, axis=1, where=offered) - chosen(sd)) / np.where(others > 0, others, np.nan)
        columns["chosen_relative_uncertainty"] = chosen(sd) - others_sd
    unknown = (choice < 0) | np.any(np.isnan(rows["mean"]) & offered, axis=1)
    columns["exploited"] = pd.arrays.BooleanArray(rows["exploited"], unknown)
    return columns
