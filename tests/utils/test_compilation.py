"""XLA's options are passed only where they are known to work, and change no result."""

import inspect
import subprocess
import sys

import equinox as eqx
import jax
import jaxlib
import numpy as np
import pytest

import kfjax as kf
from kfjax.optimize import batched
from kfjax.utils import compilation, devices
from tests import fitted


@pytest.mark.parametrize(
    ("version", "accelerator", "passed"),
    [("0.10.2", False, True), ("0.10.2", True, False), ("0.13.0", False, False), ("0.100.0", False, False)],
)
def test_the_options_follow_the_version_and_the_device(version, accelerator, passed, monkeypatch):
    given = {}
    function = compilation.tuned(
        lambda function, compiler_options: given.update(compiler_options) or function
    )(abs)
    monkeypatch.setattr(jaxlib, "__version__", version)
    monkeypatch.setattr(devices, "on_accelerator", lambda: accelerator)
    assert function(-1) == 1
    assert bool(given) == passed


def test_the_likelihood_and_its_gradient_are_the_same_with_the_options_and_without(x64):
    data = fitted.study()
    params = {name: np.full(len(data.participants), value) for name, value in fitted.TRUTH.items()}
    both = jax.value_and_grad(lambda params, data: kf.log_likelihood(fitted.MODEL, params, data).sum())
    tuned, plain = (jax.tree.leaves(jit(both)(params, data)) for jit in (compilation.tuned(jax.jit), jax.jit))
    np.testing.assert_allclose(np.hstack(tuned), np.hstack(plain), rtol=1e-10)


@pytest.mark.slow
def test_importing_the_verbs_starts_no_device():
    code = "import jax, kfjax as kf; kf.fit, kf.sample; jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", f"{code}; assert len(jax.devices('cpu')) == 3"], check=True)


@pytest.mark.slow
def test_a_fit_is_the_same_with_the_options_and_without(monkeypatch):
    tuned = fitted.fit().table
    monkeypatch.setattr(batched, "_advance", eqx.filter_jit(inspect.unwrap(batched._advance)))
    plain = kf.fit(fitted.MODEL, fitted.study()).table
    np.testing.assert_allclose(plain["log_likelihood"], tuned["log_likelihood"], rtol=0, atol=1e-6)
    np.testing.assert_allclose(plain[list(fitted.TRUTH)], tuned[list(fitted.TRUTH)], rtol=1e-3)
