"""`Data` as a table and as a pytree."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kfjax.data.data import Data
from kfjax.data.reading.read import read
from kfjax.data.trials import level_code
from kfjax.errors import DataError
from kfjax.storage import archive

FRAME = pd.DataFrame(
    {
        "participant": ["b", "a", "b", "a", "a"],
        "choice": [1, 2, None, 2, 2],
        "reward": [0.1, 2, None, 4, 5],
        "cond": ["hi", "lo", None, "lo", "hi"],
        "x": [1.0, 2, None, 4, 5],
    }
)


def test_select_follows_the_order_given_and_keeps_the_arms():
    data = read(FRAME, schedule=["x", "reward"])
    swapped = data.select(["a", "b"])
    assert swapped.participants == swapped.to_frame()["participant"].unique().tolist() == ["a", "b"]
    assert_array_equal(swapped.trials().reward, [[2, 4, 5], [0.1, 0, 0]])
    assert_array_equal(data.select("a").schedule, [[[2, 2], [4, 4], [5, 5]]])
    assert data.select("a").arms == [1, 2]
    assert data.select("b").trials().choice.shape == (1, 2)


@pytest.mark.parametrize(
    ("labels", "message"), [("c", "no participant 'c'"), ([], "least"), (["a"] * 2, "once")]
)
def test_select_refusals(labels, message):
    with pytest.raises(DataError, match=message):
        read(FRAME).select(labels)


def test_columns_hold_no_nan_and_text_becomes_level_codes():
    data = read(FRAME)
    columns = data.trials(["x", "COND"]).columns
    hi, lo = level_code("hi"), level_code("lo")
    assert_array_equal(columns["x"], [[1, 1, 1], [2, 4, 5]])
    assert_array_equal(columns["COND"], [[hi, hi, hi], [lo, lo, hi]])
    assert data.levels("cond") == ("hi", "lo")
    assert hi != lo and np.float32(hi) == hi
    assert [level_code(name) for name in data.levels("x")] == [1, 2, 4, 5]
    data.require_numbers("x")


@pytest.mark.parametrize("twin", ["Hi", "hi.", "ｈｉ"])
def test_unusable_columns_are_refused(twin):
    data = read(FRAME.assign(hole=[1, None, 1, 1, 1], twins=["hi", twin, "hi", "hi", "hi"]))
    with pytest.raises(DataError, match="Did you mean 'cond'"):
        data.trials(["cnd"])
    with pytest.raises(DataError, match="'hi' on row 0"):
        data.require_numbers("cond")
    for check in data.require_numbers, data.levels:
        with pytest.raises(DataError, match="blank on row 1"):
            check("hole")
    with pytest.raises(DataError, match="too alike"):
        data.levels("twins")


def test_new_data_of_the_same_shape_do_not_compile_again():
    traces = []

    @jax.jit
    def totals(data):
        traces.append(data.traced)
        trials = data.trials(["cond"])
        return (trials.reward * (trials.columns["cond"] == level_code("lo"))).sum(axis=1)

    other = FRAME.assign(participant=[7, 7, 7, 8, 8], choice=list("xyxyx"), reward=3, cond="lo")
    assert_array_equal(totals(read(FRAME)), [0, 6])
    assert_array_equal(totals(read(other)), [9, 6])
    assert traces == [True]


@pytest.mark.parametrize("order", [(False, True), (True, False)])
@pytest.mark.parametrize("nested", [False, True])
def test_a_function_that_closes_over_data_works_in_both_precisions(order, nested):
    data = read(FRAME, schedule=["x", "x"])

    def first(scale, data):
        trials = data.trials(["x"])
        return (scale * trials.reward * trials.columns["x"])[0, 0] * (scale * data.schedule)[0, 0, 0]

    inner = jax.jit(first) if nested else first
    closed = jax.jit(lambda scale: inner(scale, data))
    for double in order:
        with jax.enable_x64(double):
            assert float(closed(1.0)) == (0.1 if double else float(np.float32(0.1)))


def test_vmap_runs_over_participants():
    assert_array_equal(jax.vmap(lambda data: data.trials().scored.sum())(read(FRAME)), [1, 3])


def test_data_know_whether_their_arrays_were_replaced():
    data = read(FRAME)
    assert not jax.tree.map(lambda leaf: leaf, data).traced
    sliced = jax.tree.map(lambda leaf: leaf[:1], data)
    assert sliced.traced
    assert sliced.trials().choice.shape == (1, 3)
    with pytest.raises(DataError, match="before JAX transforms"):
        sliced.select("a")


@pytest.mark.parametrize("from_files", [False, True])
def test_data_survive_the_saved_format(tmp_path, from_files):
    FRAME.to_csv(tmp_path / "a.csv", index=False)
    source = [tmp_path / "a.csv"] if from_files else FRAME
    data = read(source, participant=["participant", "participant"], schedule=["x", "x"], forced=1)
    archive.write(tmp_path / "saved", "data", data.to_record())
    loaded = Data.from_record(archive.read(tmp_path / "saved")[1])
    assert loaded.participants == [("b", "b"), ("a", "a")]
    assert repr(loaded) == repr(data)
    pd.testing.assert_frame_equal(loaded.to_frame(), data.to_frame())
    jax.tree.map(assert_array_equal, loaded, data)
    with pytest.raises(DataError, match=r"line 3 of .*a\.csv" if from_files else "row 1"):
        loaded.select([("a", "a")]).require_numbers("cond")
