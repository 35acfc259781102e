"""A row that is infinite at every start is searched for over the whole box."""

import jax.numpy as jnp
import numpy as np

from kfjax.optimize.batched import BatchedMinimizer
from kfjax.optimize.multistart import Multistart


def barrier(x, limit, _):
    """Finite only below `limit`, with its minimum at limit − 1."""
    gap = limit - x[:, 0]
    return jnp.where(gap > 0, gap - jnp.log(jnp.where(gap > 0, gap, 1)), jnp.inf)


def test_a_row_is_lost_only_if_it_is_infinite_everywhere():
    box, starts = (np.array([-10.0]), np.array([10.0])), np.array([[0.0], [1.0]])
    optima = Multistart(BatchedMinimizer(barrier, np.array([3.0, -7.0, -11.0])), box, starts).solve()
    np.testing.assert_allclose(optima.x[:2, 0], [2, -8], atol=1e-3)
    assert optima.value[2] == np.inf
