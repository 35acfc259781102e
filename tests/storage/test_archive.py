import io
import json
import math
import zipfile

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfjax.storage import archive

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["$", "a", 1, None, (1, "b")]), inner)
    ),
    max_leaves=8,
)


def round_trip(folder, value):
    archive.write(folder / "saved", "thing", {"value": value})
    kind, record = archive.read(folder / "saved")
    assert kind == "thing"
    return record["value"]


def rewrite(path, change):
    with zipfile.ZipFile(path) as zipped:
        members = {name: zipped.read(name) for name in zipped.namelist()}
    manifest = json.loads(members["manifest.json"]) | change.pop("manifest", {})
    with zipfile.ZipFile(path, "w") as zipped:
        for name, content in (members | {"manifest.json": json.dumps(manifest)} | change).items():
            zipped.writestr(name, content)


@pytest.fixture
def saved(tmp_path):
    archive.write(tmp_path / "saved", "fit", {"x": np.arange(500.0), "y": math.nan})
    return tmp_path / "saved"


@given(values)
def test_plain_values_round_trip(tmp_path_factory, value):
    assert repr(round_trip(tmp_path_factory.mktemp("archive"), value)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.array([[np.nan, np.inf], [-0.0, 1 / 3]]),
        np.zeros((0, 3), np.int32),
        np.array(True),
        np.array(["a", 1, None], dtype=object),
    ],
)
def test_arrays_round_trip(tmp_path, array):
    np.testing.assert_array_equal(round_trip(tmp_path, array), array, strict=True)


def test_a_jax_array_loads_as_numpy(tmp_path):
    np.testing.assert_array_equal(round_trip(tmp_path, jnp.ones(2)), np.ones(2, np.float32), strict=True)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(1, 4),
        pd.Index(["007", "=1", "é"], name="participant"),
        pd.Index([("a", 1), ("a", 2), ("b", 1)], tupleize_cols=False),
        pd.MultiIndex.from_arrays([list("aab"), [1, 2, 1]], names=["site", "id"]),
    ],
)
def test_frames_round_trip(tmp_path, index):
    times = pd.to_datetime(["2024-03-01", None, "2024-07-01"])
    columns = {
        "float": [0.1, np.nan, np.inf],
        "text": ["a", None, "a"],
        "string": pd.array(["a", None, "b"], dtype="string"),
        "mixed": np.array([1, True, "1"], dtype=object),
        "nullable": pd.array([1, None, 2**60 + 1], dtype="Int64"),
        "flags": pd.array([True, None, False]),
        "level": pd.Categorical(["lo", None, "hi"], ["lo", "hi"], ordered=True),
        "time": times,
        "zoned": times.tz_localize("UTC"),
    }
    frame = pd.DataFrame(columns).set_axis(index)
    pd.testing.assert_frame_equal(round_trip(tmp_path, frame), frame, check_exact=True)


def test_the_format_is_strict_json_and_plain_arrays(saved):
    with zipfile.ZipFile(saved) as zipped:
        manifest = json.loads(zipped.read("manifest.json"), parse_constant=pytest.fail)
        array = np.load(io.BytesIO(zipped.read(manifest["record"]["x"]["member"])), allow_pickle=False)
    assert (manifest["format"], manifest["version"], manifest["kind"]) == ("kfjax", 2, "fit")
    np.testing.assert_array_equal(array, np.arange(500))


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    with pytest.raises(TypeError, match="Cannot save a set"):
        archive.write(saved, "fit", {"x": {1}})
    monkeypatch.setattr(np.lib.format, "write_array", full_disk)
    with pytest.raises(OSError, match="No space"):
        archive.write(saved, "fit", {"x": np.ones(3)})
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_newer_version_asks_for_an_upgrade(saved):
    rewrite(saved, {"manifest": {"version": archive.VERSION + 1, "kfjax": "9.0"}})
    with pytest.raises(ValueError, match=r"newer kfjax \(9.0\).*Upgrade"):
        archive.read(saved)


def test_damage_is_noticed_or_harmless(saved):
    whole = saved.read_bytes()
    for content in b"", b"a,b\n1,2\n", whole[: len(whole) // 2]:
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="truncated or damaged"):
            archive.read(saved)
    for position in range(0, len(whole), 3):
        saved.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        try:
            assert archive.read(saved)[1]["x"].tolist() == list(range(500))
        except ValueError as error:
            assert "truncated or damaged" in str(error)


def test_an_edit_is_refused_but_zipping_again_is_not(saved):
    whole, other = saved.read_bytes(), io.BytesIO()
    np.save(other, np.arange(500.0) + 1)
    edits = [{"record": {"y": 1}}, {"kind": "profile"}, {"version": 1}, {"checksum": None}]
    for change in [{"arrays/0.npy": other.getvalue()}, *({"manifest": edit} for edit in edits)]:
        saved.write_bytes(whole)
        rewrite(saved, {})
        assert archive.read(saved)[0] == "fit"
        rewrite(saved, change)
        with pytest.raises(ValueError, match="edited after it was saved"):
            archive.read(saved)


def test_a_pickled_array_is_refused(saved):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{"a": 1}]), allow_pickle=True)
    rewrite(saved, {"arrays/0.npy": pickled.getvalue()})
    with pytest.raises(ValueError, match="allow_pickle=False"):
        archive.read(saved)


@pytest.mark.parametrize("change", [{"record": {"x": {"$": "fractions.Fraction"}}}, {"format": "other"}])
def test_unknown_types_and_formats_are_refused(saved, change):
    rewrite(saved, {"manifest": change})
    with pytest.raises(ValueError, match="not a result saved by kfjax"):
        archive.read(saved)
