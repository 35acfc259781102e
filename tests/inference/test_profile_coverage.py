"""How often 95% profile intervals hold the true value. Run with `-m slow -s` to see the figures."""

import pytest

import kfjax as kf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The profiles found a better optimum")]

TRUTH = {
    "prior_mean": 50,
    "prior_variance": 100,
    "innovation_variance": 2.8**2,
    "inverse_temperature": 0.2,
    "exploration_bonus": 0.5,
}


def coverage(*fixed):
    """An open side holds every value."""
    model = kf.preset("kf-ucb").fix(noise_variance=16)
    data = kf.simulate(model, TRUTH, kf.tasks.restless(arms=4, trials=300), participants=1000, seed=0)
    table = kf.profile(kf.fit(model.fix(**{name: TRUTH[name] for name in fixed}), data)).table
    truth = table["parameter"].map(TRUTH)
    table["covered"] = ~((truth < table["lower"]) | (truth > table["upper"]))
    table["closed"] = table["verdict"] == "identifiable"
    shares = table.groupby("parameter")[["covered", "closed"]].mean()
    print(shares)
    return shares["covered"]


def test_intervals_cover_the_truth_with_three_parameters_free():
    assert coverage("prior_mean", "prior_variance").between(0.91, 0.98).all()


def test_coverage_falls_only_a_little_with_all_five_free():
    assert (coverage() >= 0.9).all()
