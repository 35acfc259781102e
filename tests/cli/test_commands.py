"""The commands, run in this process on one small simulated study so that they compile little."""

import io

import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from kfjax.cli.main import main
from kfjax.storage import archive

KNOWN = "prior_mean=50,prior_variance=100,innovation_variance=8,noise_variance=16"
SOFTMAX = ["--model", "kf-softmax", "--fix", KNOWN]
SIMULATE = [
    "simulate",
    *SOFTMAX,
    "--params",
    "inverse_temperature=0.2",
    "--participants",
    "5",
    "--trials",
    "40",
]
MODEL = kf.preset("kf-softmax").fix(
    prior_mean=50, prior_variance=100, innovation_variance=8, noise_variance=16
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.csv"
    assert main([*SIMULATE, "--quiet", "--out", str(path)]) == 0
    return str(path)


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_simulate_prints_what_the_library_gives(capsys):
    assert main(SIMULATE) == 0
    out, err = capsys.readouterr()
    data = kf.simulate(
        MODEL, {"inverse_temperature": 0.2}, kf.tasks.restless(trials=40), participants=5, seed=0
    )
    pd.testing.assert_frame_equal(table(out)[list(data.to_frame())], data.to_frame(), check_dtype=False)
    np.testing.assert_allclose(table(out).filter(like="payoff_"), data.schedule.reshape(-1, 4))
    assert "5 participants" in err


def test_a_simulated_horizon_task_reads_back_with_its_scored_trials():
    options = ["--task", "horizon", "--task-option", "games=4", "--participants", "2", "--out", "horizon.csv"]
    assert main(["simulate", "--model", "random", *options]) == 0
    scored = kf.read("horizon.csv", block="block", forced="forced", scored="scored").trials().scored
    assert scored.sum(axis=1).tolist() == [4, 4]


def test_fit_prints_only_the_table_on_standard_output(study, capsys):
    assert main(["fit", study, *SOFTMAX]) == 0
    out, err = capsys.readouterr()
    expected = kf.fit(MODEL, kf.read(study)).table.reset_index().drop(columns="flags")
    pd.testing.assert_frame_equal(table(out).drop(columns="flags"), expected, check_dtype=False)
    assert "Data: 5 participants" in err
    assert "5 of 5 converged" in err


def test_fit_writes_its_files_in_new_folders(study, capsys):
    files = ["--out", "a/fit.csv", "--save", "b/fit.kfjax", "--latents", "c/latents.csv"]
    assert main(["fit", study, *SOFTMAX, *files, "--quiet"]) == 0
    assert capsys.readouterr() == ("", "")
    total = kf.load("b/fit.kfjax").table["log_likelihood"].sum()
    assert pd.read_csv("a/fit.csv")["log_likelihood"].sum() == pytest.approx(total)
    assert pd.read_csv("c/latents.csv")["chosen_log_probability"].sum() == pytest.approx(total)


@pytest.mark.slow
def test_latents_come_with_their_note(study, capsys):
    model = ["--model", "kf-softmax", "--fix", "noise_variance=16", "--starts", "1"]
    assert main(["fit", study, *model, "--latents", "latents.csv", "--save", "fit.kf"]) == 0
    assert kf.latents(kf.load("fit.kf")).attrs["note"] in capsys.readouterr().err


def test_a_users_own_rule_fits_as_its_built_in_twin(study, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "import jax\nimport kfjax as kf\n"
        "def rule(belief, *, inverse_temperature):\n"
        "    return jax.nn.log_softmax(inverse_temperature * belief.mean)\n"
        "twin = kf.Model(kf.learners.KalmanFilter(), rule)\n"
    )
    assert main(["fit", study, "--model", "mine.py:twin", "--fix", KNOWN]) == 0
    expected = kf.fit(MODEL, kf.read(study)).table["log_likelihood"]
    np.testing.assert_allclose(table(capsys.readouterr().out)["log_likelihood"], expected, rtol=1e-8)


def test_check_names_the_papers_symmetry(capsys):
    assert main(["check", "--model", "kf-softmax"]) == 0
    out = capsys.readouterr().out
    assert "not identifiable: rank 4 of 5" in out
    assert "noise_variance=1" in out


def test_check_profiles_the_data(study, capsys):
    assert main(["check", study, *SOFTMAX, "--out", "intervals.csv", "--checkpoint", "run.kf"]) == 0
    assert "95% profile intervals" in capsys.readouterr().out
    assert pd.read_csv("intervals.csv").eval("lower < estimate < upper").tolist() == [True] * 5
    assert archive.read("run.kf")[1]["steps"]
    assert main(["check", study, *SOFTMAX, "--out", "-", "--checkpoint", "run.kf"]) == 0
    out, err = capsys.readouterr()
    pd.testing.assert_frame_equal(table(out), pd.read_csv("intervals.csv"))
    assert "95% profile intervals" in err


def test_warnings_are_single_lines_in_the_commands_terms(study, capsys):
    pd.read_csv(study).assign(reward=lambda table: table["reward"] + 1e5).to_csv("far.csv", index=False)
    assert main(["fit", "far.csv", *SOFTMAX, "--quiet"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("kfjax: warning: The model seems meant for other rewards")
    assert "`--fix`" in line


def test_report_scores_the_trials_that_the_options_name(study, capsys):
    options = ["--model", "random", "--forced", "4", "--scored", "trial=3,5,6", "--out", "results/page.html"]
    assert main(["report", study, *options]) == 0
    assert "Of 200 trials, 10 are scored" in capsys.readouterr().out
    np.testing.assert_allclose(
        pd.read_csv("results/page-random-estimates.csv")["log_likelihood"], 2 * np.log(0.25)
    )


@pytest.mark.slow
def test_sample_prints_a_summary_and_saves_the_posterior(study, capsys):
    sizes = ["--chains", "2", "--warmup", "100", "--draws", "50"]
    assert main(["sample", study, *SOFTMAX, *sizes, "--save", "posterior.kfjax"]) == 0
    posterior = kf.load("posterior.kfjax")
    assert posterior.tree.posterior["inverse_temperature"].shape == (2, 50, 5)
    np.testing.assert_allclose(
        table(capsys.readouterr().out)["mean"], posterior.summary(participants=True)["mean"]
    )


@pytest.mark.slow
def test_the_demo_recovers_its_own_model(tmp_path, capsys):
    assert main(["demo"]) == 0
    assert "kf-ucb has the best total BIC" in capsys.readouterr().out
    truth, estimates = (
        pd.read_csv(f"kfjax-demo/report-{name}.csv") for name in ("simulated-truth", "kf-ucb-estimates")
    )
    assert truth.corrwith(estimates[list(truth)], method="spearman").min() > 0.7
    assert 'id="cautions"' not in (tmp_path / "kfjax-demo/report.html").read_text(encoding="utf-8")
