"""The same results on one device, on four, on two processes, after a kill, and on a GPU."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from kfjax.optimize import multistart
from kfjax.storage import archive
from tests import worker


@contextlib.contextmanager
def running(role, folder, *arguments, **environment):
    command = [sys.executable, "-m", "tests.worker", role, str(folder), *map(str, arguments)]
    # Each device compiles its own programs, which takes longer than running them unoptimised.
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"} | environment
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], env=environment) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def alone():
    return worker.results()


def assert_same(path, wanted):
    """The tolerances that docs/scaling.md states."""
    with np.load(path) as found:
        np.testing.assert_array_equal(found["choices"], wanted["choices"])
        np.testing.assert_allclose(found["log_likelihood"], wanted["log_likelihood"], rtol=0, atol=1e-6)
        for name in "estimates", "intervals":
            np.testing.assert_allclose(found[name], wanted[name], rtol=1e-3)


@pytest.mark.slow
def test_four_devices_give_the_same_results(tmp_path, alone):
    with running("several_devices", tmp_path, JAX_NUM_CPU_DEVICES="4") as process:
        assert process.wait(600) == 0
    assert_same(tmp_path / "results.npz", alone)
    with np.load(tmp_path / "results.npz") as found:
        assert found["devices"] == 4


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two processes compute the results, then make different calls, and then one is killed during a fit."""
    folder = tmp_path_factory.mktemp("pair")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with running("one_of_two", folder, port, 0) as first, running("one_of_two", folder, port, 1) as second:
        killed = second.wait(600)
        return folder, first.wait(150), killed


@pytest.mark.slow
def test_two_processes_each_get_the_same_results(pair, alone):
    for rank in 0, 1:
        assert_same(pair[0] / f"results{rank}.npz", alone)


@pytest.mark.slow
def test_two_processes_with_different_calls_are_both_refused(pair):
    for rank in 0, 1:
        assert "not doing the same work" in (pair[0] / f"refusal{rank}.txt").read_text()


@pytest.mark.slow
def test_losing_a_process_ends_the_other_in_an_error(pair):
    folder, survivor, killed = pair
    assert killed == -signal.SIGKILL
    assert survivor != 0
    assert not (folder / "survived.txt").exists()


@pytest.mark.slow
def test_a_fit_that_is_killed_while_it_writes_resumes_to_the_same_answer(tmp_path, monkeypatch):
    with running("killed_while_writing", tmp_path, JAX_DISABLE_MOST_OPTIMIZATIONS="0") as process:
        assert process.wait(600) == -signal.SIGKILL
    (saved,) = archive.read(tmp_path / "run.kf")[1]["steps"]
    wanted, searched, last = worker.long_fit().table, [], multistart.Multistart._try_bounds

    def counted(search, rows, *rest):
        searched.append(len(rows))
        return last(search, rows, *rest)

    monkeypatch.setattr(multistart.Multistart, "_try_bounds", counted)
    pd.testing.assert_frame_equal(worker.long_fit(tmp_path / "run.kf").table, wanted, rtol=1e-7)
    assert 0 < sum(searched) == len(wanted) - len(saved[0])


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")
def test_a_gpu_agrees_with_the_cpu(tmp_path, alone):
    with running("several_devices", tmp_path) as process:
        assert process.wait(600) == 0
    assert_same(tmp_path / "results.npz", alone)
