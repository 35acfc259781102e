import pytest

import kfjax as kf
from tests.evaluation.sticky import GUESS, STICKY, simulated


@pytest.fixture(scope="session")
def data():
    return simulated()


@pytest.fixture(scope="session")
def fits(data):
    return {"sticky": kf.fit(STICKY, data), "guess": kf.fit(GUESS, data)}
