"""The log-likelihood of each trial, block or participant under every draw, a chunk of draws at a time."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from kfjax.data.dataset import Data
from kfjax.data.trials import Trials
from kfjax.errors import unknown
from kfjax.models import names
from kfjax.models.agent import Agent
from kfjax.models.model import Model
from kfjax.models.pieces import Values
from kfjax.storage.progress import bar

UNITS = ("trial", "block", "participant")


def log_likelihood(
    model: Model, data: Data, values: dict[str, np.ndarray], unit: str, progress: bool | None
) -> Any:
    import xarray

    if unit not in UNITS:
        raise ValueError(unknown("unit", unit, UNITS))
    trials = data.trials(names.columns_read(model))
    person, trial = np.nonzero(trials.scored)
    block = np.cumsum(trials.first).reshape(trials.first.shape)[person, trial]
    key = {"trial": np.arange(len(person)), "block": block, "participant": person}[unit]
    starts = np.flatnonzero(np.diff(key, prepend=-1))
    chains, draws, people = values[model.parameters[0]].shape
    result = np.empty((chains * draws, len(starts)))
    with jax.enable_x64(True), bar("Scoring", chains * draws, progress, "draw") as shown:
        agent = Agent.of(model, data, specialise=True)
        width = agent.lanes(trials.choice.shape[1])
        flat = {name: values[name].reshape(-1, people) for name in model.parameters}
        chunk, on_device = min(max(16 * width // people, 1), chains * draws), jax.device_put(trials)
        for begin in range(0, chains * draws, chunk):
            rows = np.arange(begin, min(begin + chunk, chains * draws))
            params = {name: jnp.asarray(each[np.resize(rows, chunk)]) for name, each in flat.items()}
            scores = np.asarray(_scores(agent, params, on_device, width))[: len(rows), person, trial]
            result[rows] = np.add.reduceat(scores, starts, axis=1)
            shown.update(len(rows))
    row = np.full(trials.scored.shape, -1)
    row[data.positions()] = np.arange(len(data.positions()[0]))
    frame = data.to_frame().iloc[row[person, trial][starts]]
    columns = {"trial": ["block", "trial"], "block": ["block"], "participant": []}[unit]
    coords = {name: ("observation", frame[name].to_numpy()) for name in columns if name in frame}
    coords["participant"] = "observation", data.study.index.to_numpy()[person[starts]]
    dims = "chain", "draw", "observation"
    return xarray.DataArray(result.reshape(chains, draws, -1), coords, dims, "choices")


@eqx.filter_jit
def _scores(agent: Agent, params: Values, trials: Trials, width: int) -> Array:
    """Draws × participants × trials, `width` pairs of a draw and a participant at a time."""
    draws, people = next(iter(params.values())).shape
    pairs = np.resize(np.arange(draws * people), (-(-draws * people // width), width))

    def batch(index: Array) -> Array:
        own = jax.tree.map(lambda array: array[index % people], trials)
        return agent.pointwise({name: each.ravel()[index] for name, each in params.items()}, own)[1]

    return jax.lax.map(batch, pairs).reshape(pairs.size, -1)[: draws * people].reshape(draws, people, -1)
