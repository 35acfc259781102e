"""Which of a participant's optima get a slot."""

import numpy as np
import pytest

from kfjax.bayes.mcmc.participant_modes import _assign_slots
from kfjax.optimize.lanes import Solutions
from kfjax.optimize.solver import Status


@pytest.mark.parametrize(("n_chains", "expected"), [(0, {0}), (1, {0, 3})])
def test_an_improbable_mode_gets_a_slot_only_if_a_chain_is_in_it(n_chains, expected):
    x, value = np.array([[3.0, 0, 3, -3]]), np.array([[20.001, 0, 20, 18]])
    status = np.full(x.shape, Status.CONVERGED)
    slots = _assign_slots(Solutions(x[..., None], value, 0 * x[..., None], status, status), n_chains)
    assert set(x[0, slots.start[0]]) == expected
