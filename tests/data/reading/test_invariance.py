"""However a study is laid out and saved, its likelihood is that of a plain loop over the tidy table."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import kfjax as kf
from kfjax.cli.main import main
from kfjax.evaluation.folds import assign_folds
from tests import plain
from tests.studies import SOFTMAX

MODEL = kf.preset("kf-softmax")
PEOPLE, CONTEXTS, LENGTH = ["José", "Müller"], ["AB", "CD", "EF"], 6
seeds = st.integers(0, 2**32 - 1)
few = settings(max_examples=10)


def tidy(rng):
    """Each person's contexts one after another, so that they are also blocks."""
    frame = pd.MultiIndex.from_product([PEOPLE, CONTEXTS, range(1, LENGTH + 1)]).to_frame(
        index=False, name=["participant", "block", "trial"]
    )
    missed = rng.random(len(frame)) < 0.1
    choice, reward = rng.integers(1, 3, len(frame)), rng.normal(1, 2, len(frame)).round(2)
    return frame.assign(choice=np.where(missed, np.nan, choice), reward=np.where(missed, np.nan, reward))


def interleaved(frame, rng):
    """The same trials with the contexts mixed, each in its own order, and numbered through the session."""
    time = frame.assign(time=rng.random(len(frame))).groupby(["participant", "block"])["time"].cumsum()
    mixed = frame.iloc[np.lexsort((time, frame["participant"]))].rename(columns={"block": "pair"})
    return mixed.assign(count=mixed.groupby("participant").cumcount()).reset_index(drop=True)


def assert_same_likelihood(data, frame):
    found = dict(zip(data.participants, kf.log_likelihood(MODEL, SOFTMAX, data), strict=True))
    expected = plain.log_likelihood(frame, 2, plain.Kalman, plain.softmax, SOFTMAX)
    assert_allclose([found[person] for person in PEOPLE], expected, rtol=1e-5)


@few
@given(seed=seeds, trial=st.sampled_from(["trial", "count", []]), shuffled=st.booleans())
def test_interleaving_contexts(seed, trial, shuffled):
    frame = tidy(rng := np.random.default_rng(seed))
    mixed = interleaved(frame, rng)
    mixed = mixed.sample(frac=1, random_state=rng) if shuffled and trial else mixed
    assert_same_likelihood(kf.read(mixed, context="pair", trial=trial), frame)


@few
@given(seed=seeds, where=st.sampled_from([{"screen": "slots"}, "pair"]), shuffled=st.booleans())
def test_adding_other_rows(seed, where, shuffled):
    frame = tidy(rng := np.random.default_rng(seed))
    mixed = interleaved(frame, rng).assign(screen="slots")
    others = mixed.sample(frac=2, replace=True, random_state=rng)[["participant"]]
    others = others.assign(screen=rng.choice(["fixation", "quiz"], len(others)), choice="space")
    log = pd.concat([mixed, others]).sort_index(kind="stable")
    log = log.assign(count=log.groupby("participant").cumcount())
    log = log.sample(frac=1, random_state=rng) if shuffled else log
    assert_same_likelihood(kf.read(log, context="pair", trial="count", where=where), frame)


@few
@given(seed=seeds, by=st.sampled_from(["participant", "block", "chance"]))
def test_splitting_into_files(seed, by):
    frame = tidy(rng := np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in frame.groupby(rng.integers(3, size=len(frame)) if by == "chance" else by):
            rows = rows.drop(columns="participant") if by == "participant" else rows
            rows.to_csv(Path(folder) / f"{name}.csv", index=False)
        assert_same_likelihood(kf.read(folder, block="block"), frame)


@given(
    seed=seeds,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    separator=st.sampled_from(",;\t| "),
    decimal=st.sampled_from(".,"),
    blank=st.sampled_from(["", "NA", "n/a"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    title=st.sampled_from(["", "Étude 2: choice and reward, by trial\n\n"]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
)
def test_saving_in_another_way(seed, encoding, separator, decimal, blank, case, title, end):
    frame = tidy(np.random.default_rng(seed))
    text = frame.rename(columns=case).to_csv(
        index=False, sep=separator, decimal=decimal, na_rep=blank, lineterminator="\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "study.txt").write_bytes((title + text).replace("\n", end).encode(encoding))
        assert_same_likelihood(kf.read(path, block="block"), frame)


@pytest.fixture(scope="module")
def pairs():
    """Interleaved contexts, each of which offers two of three arms, and the same as a plain table."""
    frame = interleaved(tidy(rng := np.random.default_rng(0)), rng)
    left = frame["pair"].map({"AB": 1, "CD": 2, "EF": 3})
    frame = frame.assign(left=left, right=left % 3 + 1, choice=(left + frame["choice"] - 2) % 3 + 1)
    frame = frame.assign(**{f"pay_{arm}": frame["reward"].fillna(0) + arm for arm in (1, 2, 3)})
    frame = frame.assign(**{f"on_{arm}": frame.eval(f"left == {arm} or right == {arm}") for arm in (1, 2, 3)})
    options = {"offered": ["left", "right"], "schedule": ["pay_1", "pay_2", "pay_3"]}
    return frame, kf.read(frame, context="pair", trial="count", **options)


def test_latents_and_simulations_follow_the_files_rows(pairs):
    frame, data = pairs
    gathered = frame.sort_values(["participant", "pair", "count"]).assign(block=frame["pair"])
    steps = plain.everyone(gathered, 3, plain.Kalman, plain.softmax, SOFTMAX)
    expected = pd.Series([step.mean[0] for person in steps for step in person], gathered.index).sort_index()
    assert_allclose(kf.latents(MODEL, SOFTMAX, data)["mean_1"], expected)
    played = kf.simulate(MODEL, SOFTMAX, data).to_frame()
    assert_array_equal(played["trial"], frame["count"])
    assert (
        played["choice"].isna() | played["choice"].eq(frame["left"]) | played["choice"].eq(frame["right"])
    ).all()


def test_forward_folds_hold_out_later_trials_of_every_context(pairs):
    frame, data = pairs
    for _, rows in frame.assign(fold=data.study.grid.by_row(assign_folds(data, "forward", 3).part)).groupby(
        "participant"
    ):
        assert rows.dropna(subset="choice")["fold"].is_monotonic_increasing


def test_a_fit_to_contexts_is_saved_whole(pairs, tmp_path):
    fit = kf.fit(kf.preset("random"), pairs[1])
    assert_allclose(fit.table["log_likelihood"], fit.table["n_trials"] * np.log(0.5))
    fit.save(tmp_path / "fit.kf")
    loaded = kf.load(tmp_path / "fit.kf").data
    assert repr(loaded) == repr(pairs[1])
    assert_array_equal(loaded.study.time_order, pairs[1].study.time_order)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["blocks", "forward"])
def test_cross_validation_scores_the_rows_of_contexts(pairs, scheme):
    frame, data = pairs
    model = MODEL.fix(**{name: value for name, value in SOFTMAX.items() if name != "inverse_temperature"})
    model = model.bound(inverse_temperature=(0.8, 0.8 + 1e-9))
    held_out = data.study.grid.by_row(assign_folds(data, scheme, None).fold) >= 0
    expected = kf.latents(MODEL, SOFTMAX, data)["chosen_log_probability"][held_out]
    found = kf.cross_validate(model, data, scheme=scheme).table["held_out"]
    assert_allclose(found, expected.groupby(frame["participant"]).sum(), rtol=1e-6)


@pytest.mark.slow
def test_a_published_study_with_contexts_fits_by_one_command(shared, tmp_path):
    path, fixed = shared / "data/vrizzi2025.csv", {"prior_mean": 0, "prior_variance": 1, "noise_variance": 1}
    settings = ",".join(f"{name}={value}" for name, value in fixed.items())
    options = shlex.split(
        f"--context session,context --feedback partial --model kf-softmax --fix {settings} --quiet --out"
    )
    assert main(["fit", str(path), *options, str(tmp_path / "fit.csv")]) == 0
    frame = pd.read_csv(path).eval("block = 10 * session + context").rename(columns={"outcome": "reward"})
    for row in pd.read_csv(tmp_path / "fit.csv").iloc[::8].to_dict("records"):
        own = frame[frame["participant"] == row["participant"]].sort_values(["block", "trial"])
        params = fixed | {name: row[name] for name in ("innovation_variance", "inverse_temperature")}
        assert_allclose(
            row["log_likelihood"],
            plain.log_likelihood(own, 2, plain.Kalman, plain.softmax, params),
            rtol=1e-9,
        )
