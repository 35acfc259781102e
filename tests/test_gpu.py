"""The main programs lower for CUDA on any machine, and agree with the CPU where there is a GPU."""

import contextlib
import inspect
import re

import equinox as eqx
import jax
import numpy as np
import pytest

import kfjax as kf
from kfjax.identifiability import targets
from kfjax.inference import fit as fitting
from kfjax.optimize import batched
from kfjax.simulation import simulate as simulation
from kfjax.utils import devices
from tests import fitted

MODELS = {
    "ucb": fitted.MODEL,
    "thompson": kf.preset("kf-thompson"),
    "greedy": kf.preset("kf-ucb-greedy", lapse=True).fix(noise_variance=16),
    "gp": kf.preset("gp-ucb", positions=np.arange(4.0)[:, None]).fix(noise_variance=16),
}
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")


class Lowered(Exception):
    """Carries a program's text out of the verb that was about to run it."""


def lowered(monkeypatch, module, name, verb):
    """The CUDA program for the call that `verb` makes to a jitted function, with a GPU's widths."""
    function = inspect.unwrap(getattr(module, name))

    def export(*arguments):
        arrays, rest = eqx.partition(arguments, eqx.is_array)
        leaves, tree = jax.tree.flatten(arrays)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*eqx.combine(tree.unflatten(leaves), rest))))
        raise Lowered(jax.export.export(flat, platforms=["cuda"])(*leaves).mlir_module())

    monkeypatch.setattr(devices, "on_accelerator", lambda: True)
    monkeypatch.setattr(module, name, export)
    with pytest.raises(Lowered) as caught:
        verb()
    return caught.value.args[0]


def assert_stays_on_the_device(program):
    assert "stablehlo.while" in program
    assert not re.search("callback|infeed|outfeed|lapack", program)


@pytest.mark.parametrize(
    ("name", "precision"),
    [
        ("ucb", "float64"),
        ("ucb", "float32"),
        ("thompson", "float64"),
        ("greedy", "float64"),
        ("gp", "float32"),
    ],
)
def test_the_search_lowers_for_cuda(monkeypatch, name, precision):
    data, options = fitted.study(), fitting.FitOptions(precision=precision)
    model = MODELS[name].resolve(data)
    program = lowered(
        monkeypatch, batched, "_advance", lambda: fitting.build_search(model, data, options).solve()
    )
    assert_stays_on_the_device(program)
    assert ("xf64>" in program) == (precision == "float64")


def test_simulation_lowers_for_cuda(monkeypatch):
    assert_stays_on_the_device(
        lowered(monkeypatch, simulation, "_sample_responses", lambda: fitted.study.__wrapped__(2))
    )


def test_the_structural_check_lowers_for_cuda(monkeypatch):
    program = lowered(monkeypatch, targets, "_log_probs_jvp", lambda: kf.check_identifiability(fitted.MODEL))
    assert_stays_on_the_device(program)


@needs_gpu
@pytest.mark.parametrize("name", ["ucb", "thompson", "gp"])
def test_likelihoods_and_gradients_agree_with_the_cpu(name, x64):
    data = fitted.study()
    model = MODELS[name].resolve(data)
    params = model.transform.named(model.transform.values(model.transform.starts(len(data.participants), 0)))
    found = []
    for place in contextlib.nullcontext(), jax.default_device(jax.devices("cpu")[0]):
        with place:
            found.append(jax.value_and_grad(lambda p: kf.log_likelihood(model, p, data).sum())(params))
    for gpu, cpu in zip(*map(jax.tree.leaves, found), strict=True):
        np.testing.assert_allclose(gpu, cpu, rtol=1e-7, atol=1e-9)


@needs_gpu
def test_a_search_in_float32_agrees_with_scipy():
    fit = kf.fit(fitted.MODEL, fitted.study(), precision="float32")
    for label, row in fit.table.iterrows():
        best = fitted.Person(fit.model, fit.data, label).best(fitted.TRUTH, row)
        assert row["log_likelihood"] == pytest.approx(best, abs=1e-5)
