"""What only a process of its own can show."""

import os
import subprocess
import sys

import pytest


def run(*arguments, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "kfjax", *arguments]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return subprocess.run(command, capture_output=True, text=True, env=inherited | environment, check=False)


@pytest.mark.parametrize(("arguments", "status"), [(["--help"], 0), (["report", "--help"], 0), (["fit"], 2)])
def test_usage_needs_no_heavy_import(arguments, status):
    done = run(*arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "kfjax.cli.parser" in imported
    assert not {"jax", "numpy", "pandas"} & imported


def test_fitting_imports_no_library_that_only_other_verbs_need():
    code = "import sys, kfjax as kf; kf.read, kf.preset, kf.fit; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    others = {"scipy.stats", "scipy.optimize", "numpyro", "optax", "matplotlib", "formulaic", "xarray"}
    assert not others & set(imported.split())


def test_a_second_run_takes_its_programs_from_the_cache(tmp_path):
    arguments = "simulate", "--model", "random", "--participants", "1", "--trials", "5"
    first, second = (run(*arguments, KFJAX_CACHE=str(tmp_path), JAX_LOG_COMPILES="1") for _ in range(2))
    assert "cache hit" not in first.stderr
    assert "_sample_responses" in first.stderr
    assert "_sample_responses" not in second.stderr  # which is not even traced
    assert first.stdout == second.stdout != ""


INTERRUPTED = """
import signal, sys

def interrupt(*_):
    signal.raise_signal(signal.SIGINT)

class Importing:
    def find_spec(self, name, *_):
        if name == sys.argv[-1]:
            try:
                interrupt()
            except KeyboardInterrupt as error:
                raise ImportError("as an extension module does") from error

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Importing())
from kfjax.cli.main import main
sys.argv[1:] = "check", "--model", "random", "--fix", sys.argv[-1]
sys.exit(main())
"""


@pytest.mark.parametrize("module", ["kfjax.cli.parser", "platformdirs", "numpy"])
def test_ctrl_c_during_an_import_gives_one_line(module):
    done = subprocess.run([sys.executable, "-c", INTERRUPTED, module], capture_output=True, check=False)
    assert (done.returncode, done.stderr.strip()) == (130, b"kfjax: interrupted")


def test_a_cp1252_console_takes_the_table_whole_and_the_summary_spelled_out(tmp_path):
    path = tmp_path / "study.csv"
    path.write_text("participant,choice,reward\n王,左,1\n王,右,2\n", encoding="utf-8")
    command = [sys.executable, "-m", "kfjax", "fit", path, "--model", "random"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "KFJAX_CACHE": str(tmp_path)}
    done = subprocess.run(command, capture_output=True, env=environment, check=True)
    assert done.stdout.decode("utf-8").splitlines()[1].startswith("王,")
    assert rb"\u5de6" in done.stderr
