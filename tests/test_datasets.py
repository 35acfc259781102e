"""The published data sets, fetched from a server on this machine."""

import functools
import http.server
import socket
import threading

import numpy as np
import pooch
import pytest

import kfjax as kf


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, and a mirror whose port is ours but refuses connections, as if offline."""
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setenv("KFJAX_DATA_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("KFJAX_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "cache"


@pytest.fixture
def serve(cache, monkeypatch):
    """A function that makes a folder the mirror, and gives the list of the paths that are asked for."""
    servers, requests = [], []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def start(folder):
        server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KFJAX_DATA_URL", f"http://127.0.0.1:{server.server_port}/")
        return requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_file_is_fetched_and_cited_once(shared, serve, capsys):
    requests = serve(shared / "data")
    data = kf.datasets.speekenbrink2015()
    assert data.trials().scored.shape == (80, 200)
    assert data.arms == [1, 2, 3, 4]
    assert data.trials().first.sum() == 80  # the file's `block` only bins trials
    assert "Please cite: Speekenbrink, M., & Konstantinidis" in capsys.readouterr().err
    np.testing.assert_equal(kf.datasets.speekenbrink2015().trials(), data.trials())
    assert requests == ["/speekenbrink2015.csv"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(("experiment", "people"), [(1, 45), (2, 44)])
def test_gershmans_experiments_have_their_blocks(shared, serve, experiment, people):
    serve(shared / "data")
    trials = kf.datasets.gershman2018(experiment).trials()
    assert trials.scored.shape == (people, 200)
    assert (trials.first == (np.arange(200) % 10 == 0)).all()
    assert trials.reward[trials.choice == 1].any() == (experiment == 2)


def test_a_damaged_copy_in_the_cache_is_replaced(shared, serve, cache):
    serve(shared / "data")
    cache.mkdir()
    (cache / "gershman2018_exp1.csv").write_text("subject,block,trial,choice,reward\n1,1,1,1,0\n")
    assert len(kf.datasets.gershman2018().participants) == 45


def test_a_file_with_another_checksum_is_not_kept(serve, cache, tmp_path):
    (tmp_path / "speekenbrink2015.csv").write_text("id2,deck,payoff\n1,1,0\n")
    serve(tmp_path)
    with pytest.raises(OSError, match="did not give the authors' file"):
        kf.datasets.speekenbrink2015()
    assert not list(cache.iterdir())


def test_a_mirror_that_lacks_the_file_is_named(serve, tmp_path):
    serve(tmp_path)
    with pytest.raises(OSError, match=r"Could not download http://127\.0\.0\.1.*404"):
        kf.datasets.speekenbrink2015()


def test_offline_the_message_says_where_to_put_the_file(cache):
    with pytest.raises(OSError, match="If this machine is offline") as error:
        kf.datasets.speekenbrink2015()
    assert f"save it as {cache / 'speekenbrink2015.csv'}" in str(error.value)


def test_a_file_that_was_put_in_the_cache_works_offline(shared, cache):
    cache.mkdir()
    (cache / "speekenbrink2015.csv").write_bytes((shared / "data/speekenbrink2015.csv").read_bytes())
    assert len(kf.datasets.speekenbrink2015().participants) == 80


def test_without_a_mirror_the_address_is_pinned_to_a_commit_of_the_authors(monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(pooch, "retrieve", refuse)
    monkeypatch.delenv("KFJAX_DATA_URL")
    with pytest.raises(
        OSError, match=r"https://github\.com/sjgershm/exploration/raw/[0-9a-f]{40}/data2\.csv"
    ):
        kf.datasets.gershman2018(2)


def test_an_experiment_that_was_not_run_is_refused():
    with pytest.raises(ValueError, match="experiments 1 and 2, not 3"):
        kf.datasets.gershman2018(3)
