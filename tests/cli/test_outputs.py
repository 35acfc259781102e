"""No output replaces an input or fails after the computing, and a table has standard output to itself."""

import io
import os
import shlex
from pathlib import Path

import pandas as pd
import pytest

import kfjax as kf
from kfjax.cli.main import main

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs links")
ROWS = "trial,choice,reward\n1,1,5\n2,2,7\n3,1,1\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("raw").mkdir()
    Path("raw/ann.csv").write_text(ROWS)
    Path("raw/bob.csv").write_text(ROWS.replace("7", "4"))
    Path("mine.py").write_text("import kfjax as kf\nprint('hello')\nmodel = kf.preset('random')\n")
    Path("model.txt").write_text("import kfjax as kf\nmodel = kf.preset('random')\n")
    Path("helper.py").write_text("NAME = 'random'\n")
    Path("soft.csv").symlink_to("raw/bob.csv")
    Path("soft.html").symlink_to("raw/bob.csv")
    Path("hard.csv").hardlink_to("raw/bob.csv")
    Path("shortcut").symlink_to("raw")
    Path("loop.csv").symlink_to("loop.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(line, monkeypatch, capsys):
    """The message of a command that must end before it computes, and leave every file as it was."""
    for verb in "fit", "sample", "simulate", "profile", "check_identifiability":
        monkeypatch.setattr(kf, verb, lambda *_, **__: pytest.fail("The computing began."))
    before = contents()
    assert main(shlex.split(line)) == 2
    assert contents() == before
    out, err = capsys.readouterr()
    assert out == ""
    return err


@pytest.mark.parametrize("source", ["raw", "'raw/*.csv'", "raw/ann.csv raw/bob.csv", "shortcut"])
@pytest.mark.parametrize(
    "output",
    [
        "fit --out raw/bob.csv",
        "fit --latents soft.csv",
        "fit --save hard.csv",
        "fit --checkpoint shortcut/bob.csv",
        "fit --out absent/../raw/bob.csv",
        "check --out ~/raw/bob.csv",
        "sample --out raw/bob.csv",
        "report --out soft.html",
    ],
)
def test_no_output_replaces_the_data(source, output, monkeypatch, capsys):
    assert "already an input" in refusal(f"{output} {source} --model random", monkeypatch, capsys)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit raw --model mine.py:model --out mine.py", "already an input"),
        ("simulate --model model.txt:model --out ./model.txt", "already an input"),
        ("fit raw --model mine.py:model --out helper.py", "is a Python file"),
        ("fit raw/ann.csv --model random --save raw/bob.csv", "holds a table"),
        ("fit raw --model random --checkpoint run.kf --save new/../run.kf", "both --save and --checkpoint"),
        ("fit raw --model random --out a --latents a/b.csv", "Cannot write a/b.csv"),
        ("fit raw --model random --out helper.py/fit.csv", "Cannot write helper.py/fit.csv"),
        ("fit raw --model random --out loop.csv", "Cannot write loop.csv"),
        (f"sample raw --model random --save {'x' * 300}", "too long"),
        ("fit raw --model random --out results/", "is a folder"),
        ("fit raw --model random --out ''", "is a folder"),
        ("fit raw --model random --latents -", "Only one table"),
        ("fit raw --model random --save -", "--save needs a file"),
        ("report raw --out -", "cannot go to standard output"),
        ("demo --out helper.py/report.html", "Cannot write"),
    ],
)
def test_other_losses_are_refused_before_the_computing(line, message, monkeypatch, capsys):
    assert message in refusal(line, monkeypatch, capsys)


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs a folder that not even root can write to")
def test_a_folder_that_takes_no_files_is_found_first(monkeypatch, capsys):
    assert "Cannot write" in refusal("fit raw --model random --out /proc/fit.csv", monkeypatch, capsys)


@pytest.mark.parametrize(
    ("line", "column", "rows"),
    [("fit raw --out -", "log_likelihood", 2), ("fit raw --latents - --out fit.csv", "choice", 6)],
)
def test_a_dash_gives_standard_output_to_the_table_alone(line, column, rows, capsys):
    assert main([*line.split(), "--model", "mine.py:model"]) == 0
    out, err = capsys.readouterr()
    assert pd.read_csv(io.StringIO(out))[column].count() == rows
    assert "hello" in err
    assert not Path("-").exists()


@pytest.mark.parametrize("option", ["--out", "--latents"])
def test_an_output_among_the_data_is_never_fitted_as_a_person(option, capsys):
    assert main(["fit", "raw", "--model", "random", option, "raw/output.csv"]) == 0
    assert "warning" not in capsys.readouterr().err
    data = kf.read("raw")
    assert data.participants == ["ann", "bob"]
    assert "output.csv" in repr(data)


def test_a_saved_result_replaces_neither_its_data_nor_another_table():
    Path("raw/bob.csv").rename("raw/bob.log")
    fit, before = kf.fit(kf.preset("random"), kf.read(["raw/ann.csv", "raw/bob.log"])), contents()
    for path in "raw/bob.log", "raw/ann.csv", "hard.csv", "mine.py":
        with pytest.raises(ValueError, match="would replace it"):
            fit.save(path)
    assert contents() == before
    fit.save("fit.kf")
    kf.load("fit.kf").save("fit.kf")
