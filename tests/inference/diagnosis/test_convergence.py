import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from kfjax.inference.diagnosis.convergence import Convergence, check_convergence


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("length", [200, 201])
def test_matches_arviz_with_ties_and_odd_lengths(length):
    draws = noise(3, length, 40).cumsum(axis=1)
    draws[..., ::2] = draws[..., ::2].round()
    table = check_convergence({"x": draws}).table
    axes = {"chain_axis": 0, "draw_axis": 1}
    np.testing.assert_allclose(table["r_hat"], array_stats.rhat(draws, **axes), rtol=1e-10)
    np.testing.assert_allclose(table["ess_bulk"], array_stats.ess(draws, **axes), rtol=1e-10)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
    np.testing.assert_allclose(table["ess_tail"], tail, rtol=1e-10)


def test_one_chain_has_the_r_hat_of_its_rank_normalised_halves():
    draws = noise(1, 201).cumsum(axis=1).round()
    halves = np.stack([draws[0, :100], draws[0, 101:]])

    def r_hat(values):
        z = stats.norm.ppf((stats.rankdata(values).reshape(2, 100) - 3 / 8) / 200.25)
        return np.sqrt(99 / 100 + z.mean(axis=1).var(ddof=1) / z.var(axis=1, ddof=1).mean())

    expected = max(r_hat(halves), r_hat(np.abs(halves - np.median(halves))))
    assert check_convergence({"x": draws}).table.loc["x", "r_hat"] == pytest.approx(expected, rel=1e-10)


def test_ess_of_an_autoregression_is_its_closed_form():
    draws = signal.lfilter([1], [1, -0.6], noise(4, 20_000))
    ess = check_convergence({"x": draws}).table.loc["x", "ess_bulk"]
    assert ess == pytest.approx(80_000 * (1 - 0.6) / (1 + 0.6), rel=0.05)


def test_independent_draws_pass_beside_a_constant():
    statistics = {
        "diverging": np.zeros((4, 1000), bool),
        "energy": noise(4, 1000),
        "n_steps": np.ones((4, 1000)),
    }
    result = check_convergence({"x": noise(4, 1000, 1, 2), "fixed": np.ones((4, 1000))}, statistics)
    assert result.ok
    assert list(result.table.index) == ["x[0, 0]", "x[0, 1]", "fixed"]
    assert result.table.loc["fixed"].isna().all()
    np.testing.assert_allclose(result.bfmi, 2, rtol=0.1)
    assert str(Convergence.from_record(result.to_record())) == str(result)


@pytest.mark.parametrize(
    ("draws", "words"),
    [
        (noise(4, 1000) + np.arange(4)[:, None], "chains disagree about x"),
        (noise(4, 1000) * np.array([1, 1, 1, 4])[:, None], "chains disagree about x"),
        (noise(1, 1000) + np.linspace(0, 3, 1000)[None], "halves of the chain disagree"),
        (np.arange(4)[:, None] * np.ones((4, 100)), "chains disagree about x"),
        (np.ones((4, 100)), "No parameter ever moved"),
        (noise(4, 1), "too short"),
        (noise(4, 20), "Draw more"),
        (np.where(noise(4, 100) > 2, np.inf, 1), "infinite or NaN"),
    ],
)
def test_bad_draws_are_explained(draws, words):
    result = check_convergence({"x": draws})
    assert not result.ok
    assert words in " ".join(result.problems)


def test_sampler_statistics_are_counted_and_explained():
    first = np.tile(np.arange(1000), (2, 1))
    statistics = {
        "diverging": first < 3,
        "n_steps": np.where(first < 50, 63, 31),
        "energy": np.stack([noise(1000), noise(1000).cumsum()]),
    }
    result = check_convergence({"x": noise(2, 1000)}, statistics, max_tree_depth=6)
    assert (result.divergences, result.tree_depth_hits) == (6, 100)
    for problem, words in zip(result.problems, ["diverged", "tree depth", "in 1 chain"], strict=True):
        assert words in problem


def test_draws_need_a_chain_axis():
    with pytest.raises(ValueError, match="chain and draw"):
        check_convergence({"x": noise(100)})
