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


def test_a_second_run_takes_its_programs_from_the_cache(tmp_path):
    arguments = "simulate", "--model", "random", "--participants", "1", "--trials", "5"
    first, second = (run(*arguments, KFJAX_CACHE=str(tmp_path), JAX_LOG_COMPILES="1") for _ in range(2))
    assert "cache hit" not in first.stderr
    assert "cache hit for 'jit__play'" in second.stderr
    assert first.stdout == second.stdout != ""
