"""What a checkpoint keeps, and what it refuses. A real kill is in tests/test_devices.py."""

import errno
import os

import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from kfjax.optimize.multistart import Multistart
from kfjax.storage import checkpoint
from kfjax.storage.checkpoint import Checkpoint
from tests import fitted
from tests.fitted import MODEL, study


@pytest.fixture
def path(tmp_path):
    kf.fit(MODEL, study(), checkpoint=tmp_path / "run.kf")
    return tmp_path / "run.kf"


def test_a_finished_fit_is_not_searched_again(path, monkeypatch):
    wanted = fitted.fit().table
    monkeypatch.setattr("kfjax.optimize.multistart._optima", lambda *_: pytest.fail("searched again"))
    pd.testing.assert_frame_equal(kf.fit(MODEL, study(), checkpoint=path).table, wanted)


def test_another_run_is_refused_and_leaves_the_file_alone(path):
    before, frame = path.read_bytes(), study().to_frame()
    frame.loc[len(frame) - 1, "reward"] += 1e-6
    for model, data, options, difference in [
        (fitted.fit().model, kf.read(frame), {}, "data"),
        (MODEL.fix(noise_variance=17), study(), {}, "model"),
        (MODEL.bound(exploration_bonus=(-1, 1)), study(), {}, "model"),
        (MODEL, study(), {"seed": 1}, "options"),
        (MODEL, study(), {"method": "map"}, "options"),
    ]:
        with pytest.raises(ValueError, match=f"differs in its {difference}\\."):
            kf.fit(model, data, checkpoint=path, **options)
    assert path.read_bytes() == before


@pytest.mark.slow
@pytest.mark.ci
def test_a_run_with_another_unchosen_outcome_is_refused(tmp_path):
    path, model, partial = tmp_path / "run.kf", fitted.fit().model.fix(exploration_bonus=0), study().study
    unchosen = np.where(np.arange(4) == partial.choice[:, None], np.nan, partial.payoffs)
    kf.fit(
        model,
        kf.Data(partial.with_outcomes(partial.choice, partial.reward, unchosen.copy())),
        checkpoint=path,
    )
    unchosen[-1] += 1e-6
    for other in study(), kf.Data(partial.with_outcomes(partial.choice, partial.reward, unchosen)):
        with pytest.raises(ValueError, match="differs in its data"):
            kf.fit(model, other, checkpoint=path)


def test_a_checkpoint_of_another_version_is_refused(path, monkeypatch):
    monkeypatch.setattr("kfjax.inference.fit._REVISION", -1)
    with pytest.raises(ValueError, match="another version of kfjax"):
        kf.fit(MODEL, study(), checkpoint=path)


def test_a_finished_profile_is_not_followed_again(tmp_path, monkeypatch):
    path, options = tmp_path / "profile.kf", {"parameters": "exploration_bonus"}
    wanted = kf.profile(fitted.fit(), **options)
    kf.profile(fitted.fit(), checkpoint=path, **options)
    monkeypatch.setattr(
        "kfjax.identifiability.profile_intervals._profile_batch", lambda *_: pytest.fail("followed again")
    )
    pd.testing.assert_frame_equal(kf.profile(fitted.fit(), checkpoint=path, **options).table, wanted.table)
    with pytest.raises(ValueError, match="differs in its request"):
        kf.profile(fitted.fit(), checkpoint=path, level=0.9, **options)


def test_a_file_that_is_no_checkpoint_is_never_overwritten(path):
    half = path.read_bytes()[: path.stat().st_size // 2]
    path.write_bytes(half)
    with pytest.raises(ValueError, match="truncated or damaged"):
        kf.fit(MODEL, study(), checkpoint=path)
    assert path.read_bytes() == half
    fitted.fit().save(path)
    with pytest.raises(ValueError, match="is a saved fit, not a checkpoint"):
        kf.fit(MODEL, study(), checkpoint=path)


def test_a_missing_folder_fails_before_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr(Multistart, "solve", lambda *_, **__: pytest.fail("searched"))
    with pytest.raises(FileNotFoundError, match="no folder"):
        kf.fit(MODEL, study(), checkpoint=tmp_path / "absent" / "run.kf")


def test_a_full_disk_loses_nothing_that_was_saved_and_does_not_end_the_run(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "_WRITING_SHARE", 1e9)
    saved = Checkpoint(tmp_path / "run.kf", dict)
    saved.step(lambda: 1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.warns(UserWarning, match="keeps what was saved") as caught:
        assert [saved.step(lambda: 2), saved.step(lambda: 3)] == [2, 3]
    assert len(caught) == 1
    assert Checkpoint(tmp_path / "run.kf", dict).steps == [1]
    assert [file.name for file in tmp_path.iterdir()] == ["run.kf"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method"), [(MODEL, "em"), (MODEL.share("exploration_bonus"), "ml")], ids=["em", "shared"]
)
def test_a_fit_of_many_rounds_resumes_from_the_middle(tmp_path, model, method):
    path = tmp_path / "run.kf"
    whole = kf.fit(model, study(), method=method, checkpoint=path)
    kind, record = checkpoint.archive.read(path)
    assert len(record["steps"]) > 3
    checkpoint.archive.write(path, kind, record | {"steps": record["steps"][:3]})
    pd.testing.assert_frame_equal(kf.fit(model, study(), method=method, checkpoint=path).table, whole.table)
