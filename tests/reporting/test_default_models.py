import pytest

import kfjax as kf
from kfjax.reporting.default_models import choose_presets


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (kf.tasks.daw2006(), ["kf-softmax", "kf-ucb", "kf-thompson"]),
        (kf.tasks.reversal(), ["kf-softmax", "beta-forgetting", "delta-softmax", "delta-signed"]),
        (kf.tasks.bernoulli(rewards=(-1, 0)), ["kf-softmax", "kf-ucb", "delta-softmax", "delta-signed"]),
        (kf.tasks.linear(), ["linear-softmax", "linear-ucb", "kf-softmax"]),
    ],
)
def test_the_default_models_suit_the_data(task, expected):
    assert choose_presets(task.draw(2, 0)) == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_report_of_wins_and_losses_without_a_schedule_runs_every_analysis(tmp_path):
    truth = {"learning_rate_positive": 0.7, "learning_rate_negative": 0.15, "inverse_temperature": 6}
    played = kf.simulate(
        kf.preset("delta-signed").fix(prior_mean=0.5), truth, kf.tasks.reversal(), participants=12
    )
    report = kf.report(None, kf.read(played.to_frame()), tmp_path / "report.html", subset=12)
    page = report.path.read_text()
    assert report.fits["delta-signed"].table["log_likelihood"].sum() == max(
        fit.table["log_likelihood"].sum() for fit in report.fits.values()
    )
    assert page.count("reversal accuracy") >= 4
    assert not [caution for caution in report.cautions if "failed" in caution]
