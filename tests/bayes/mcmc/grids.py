"""The likelihood on a grid, which the sampler's draws are checked against."""

import jax
import numpy as np

import kfjax as kf


def on_grid(model, data, **axes):
    """Each participant's log-likelihood, with an axis for each parameter."""
    grids = np.meshgrid(*axes.values(), indexing="ij")
    points = {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
    with jax.enable_x64(True):
        values = jax.vmap(lambda point: kf.log_likelihood(model, point, data))(points)
    return np.asarray(values).reshape(*grids[0].shape, -1)
