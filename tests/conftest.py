import os
import shutil
import tempfile
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpyro  # noqa: F401  (before any test imports ArviZ, whose lazy loading of it breaks `factor`)
import pytest
from hypothesis import settings

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Compiled programs go to a folder that the workers share and that ends with the run."""
    if "KFJAX_CACHE" not in os.environ:
        os.environ["KFJAX_CACHE"] = folder = tempfile.mkdtemp()
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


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
