import os
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpyro  # noqa: F401  (before any test imports ArviZ, whose lazy loading of it breaks `factor`)
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets and reference numbers, which are not part of the repository."""
    folder = Path(os.environ.get("KFJAX_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no real data in {folder}: set KFJAX_SHARED")
    return folder


@pytest.fixture(scope="module", autouse=True)
def closed_figures():
    yield
    plt.close("all")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
