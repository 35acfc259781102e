"""The other processes of tests/test_devices.py: `python -m tests.worker role folder [port rank]`."""

import functools
import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jaxlib import _jax

import kfjax as kf


def results():
    """A simulation, its fit and its profiles, each large enough to occupy four devices."""
    from tests import fitted

    fit = kf.fit(fitted.MODEL, fitted.study(), starts=48)
    return {
        "choices": fitted.study(1100).to_frame()["choice"].to_numpy(int),
        "log_likelihood": fit.table["log_likelihood"].to_numpy(),
        "estimates": fit.table[[name + end for name in fitted.TRUTH for end in ("", "_se")]].to_numpy(),
        "intervals": kf.profile(fit, parameters="exploration_bonus").table[["lower", "upper"]].to_numpy(),
    }


def long_fit(checkpoint=None):
    """Three batches on one core."""
    from tests import fitted

    return kf.fit(fitted.MODEL, fitted.study(), starts=320, checkpoint=checkpoint)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def several_devices(folder):
    from kfjax.optimize import batched

    used, advance = set(), batched._advance

    def watched(*arguments):
        lanes, finished = advance(*arguments)
        used.update(finished.number.devices())
        return lanes, finished

    batched._advance = watched
    np.savez(folder / "results.npz", **results(), devices=len(used))


def join(port, rank):
    # Left alone, the collectives would listen on the address of the machine's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(rank), cluster_detection_method="deactivate", coordinator_bind_address=address
    )


def one_of_two(folder, port, rank):
    join(port, rank)
    from kfjax.optimize import batched
    from tests import fitted

    np.savez(folder / f"results{rank}.npz", **results())
    try:
        kf.fit(fitted.MODEL, fitted.study(), seed=int(rank))
    except ValueError as error:
        (folder / f"refusal{rank}.txt").write_text(str(error))
    if rank == "1":
        batched._advance = die
    kf.fit(fitted.MODEL, fitted.study())
    (folder / "survived.txt").touch()


def hierarchy():
    from tests import fitted

    model = fitted.MODEL.fix(**{n: v for n, v in fitted.TRUTH.items() if n != "exploration_bonus"})
    return kf.numpyro_model(model, fitted.study(7))


def posterior():
    """A run so short that rounding errors have not yet grown."""
    with warnings.catch_warnings(action="ignore", category=kf.ConvergenceWarning):
        return kf.sample(hierarchy().model, hierarchy().data, chains=2, warmup=10, draws=10)


def exact_posterior():
    """Float32 rounds differently on each layout, by more than the draws are compared to."""
    with mock.patch("kfjax.bayes.model.likelihood.Likelihood.approximation", lambda exact: exact):
        return posterior()


def sampling(folder, port=None, rank=0):
    if port:
        join(port, rank)
    drawn, acceptance = exact_posterior(), posterior().statistics["exact_acceptance_rate"]
    found = {"draws": drawn.values["exploration_bonus"], "hardware": drawn.hardware, "acceptance": acceptance}
    np.savez(folder / f"draws{rank}.npz", **found)


def killed_while_writing(folder):
    from kfjax.storage import checkpoint
    from kfjax.utils import devices

    writes = iter([os.fsync, os.fsync, die])  # the empty checkpoint, the first batch, and half of the next
    checkpoint._WRITING_SHARE, devices.cores = 1e9, lambda: 1

    def sync(file):
        if (write := next(writes)) is die:
            os.ftruncate(file, os.fstat(file).st_size // 2)
        write(file)

    os.fsync = sync
    long_fit(folder / "run.kf")


if __name__ == "__main__":
    roles = {role.__name__: role for role in (several_devices, one_of_two, sampling, killed_while_writing)}
    roles[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
