"""`kf.latents`: what the model believed on each trial, as a table for regressors and plots."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from kfjax.data.dataset import Data
from kfjax.data.trials import Trials
from kfjax.engine import devices
from kfjax.models import checks
from kfjax.models.agent import Agent, Decision
from kfjax.models.likelihood import Params, prepare
from kfjax.models.pieces import Values


def latents(model: Any, params: Params | None = None, data: Data | None = None) -> pd.DataFrame:
    """The data's table, in its own order, with the beliefs and probabilities before each choice.

    Call it as `latents(model, params, data)`, or as `latents(result)` with a fit or a posterior.
    docs/models.md defines the columns. Those that need a variance are left out if the learner has none.
    """
    note = ""
    if params is None and data is None and hasattr(model, "params"):
        model, params, data, note = model.model, model.params, model.data, model.scale_note(regressors=True)
    if params is None or data is None:
        raise TypeError(
            "Call kf.latents(model, params, data), or kf.latents(result) with a fit or a posterior."
        )
    study = checks.as_data(data).study
    arrays = trial_arrays(model, params, data)
    rows = {name: array[data.positions()] for name, array in arrays.items()}
    frame = data.to_frame()
    reward = frame["reward"].to_numpy()
    offered = np.ones(rows["mean"].shape, bool) if study.available is None else study.available
    columns = _columns(rows, study.choice, reward, offered, data.arms)
    frame = frame.rename(columns={name: f"{name}_original" for name in columns})
    frame = pd.concat([frame, pd.DataFrame(columns)], axis=1)
    frame.attrs.update({"note": note} if note else {})
    return frame


def trial_arrays(model: Any, params: Params, data: Data) -> dict[str, np.ndarray]:
    """Each trial's means, variances, probabilities, gain and predicted reward, as padded arrays."""
    with jax.enable_x64(True):
        agent, values, trials = prepare(model, params, data, specialise=True)
        batch = min(agent.lanes(trials.choice.shape[1]), 1024)
        return devices.map_rows(functools.partial(_arrays, agent), (values, trials), batch)


@eqx.filter_jit
def _arrays(agent: Agent, rows: tuple[Values, Trials]) -> dict[str, Array]:
    def respond(decision: Decision, trial: Any, _: None) -> tuple[Any, Array, dict[str, Array]]:
        learner, chosen = decision.learner, agent.one_hot(trial.choice)

        def chosen_mean(state: Any) -> Array:
            return jnp.sum(jnp.where(chosen, learner.belief(state).mean, 0))

        # The gain of any learner is how far the chosen arm's mean moves for each unit of reward.
        gain = jax.grad(lambda reward: chosen_mean(learner.learn(decision.state, chosen, reward)))(
            trial.reward
        )
        record = {"mean": decision.belief.mean, "log_probability": decision.log_probabilities()}
        record["exploited"] = decision.exploits(chosen)
        record |= {} if decision.belief.variance is None else {"variance": decision.belief.variance}
        return trial, jnp.zeros(()), record | {"gain": gain, "prediction": chosen_mean(decision.state)}

    return agent.play(*rows, respond)[1]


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
        columns["total_uncertainty"] = np.sqrt(np.sum(sd**2, axis=1, where=offered))
        if len(arms) == 2:
            columns["relative_uncertainty"] = sd[:, 0] - sd[:, 1]
        others = offered.sum(axis=1) - 1
        others_sd = (np.sum(sd, axis=1, where=offered) - chosen(sd)) / np.where(others > 0, others, np.nan)
        columns["chosen_relative_uncertainty"] = chosen(sd) - others_sd
    columns["exploited"] = pd.arrays.BooleanArray(rows["exploited"], choice < 0)
    return columns
