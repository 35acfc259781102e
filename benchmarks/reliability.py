"""Test–retest reliability against a plain fit of the same data."""

import kfjax as kf
from benchmarks import common
from benchmarks.common import Rows, timed


def run() -> Rows:
    columns = {"block": "session", "context": "context", "unchosen": "outcome_unchosen"}
    data, model = (
        kf.read(common.path("vrizzi2025.csv"), **columns),
        kf.preset("delta-softmax").fix(prior_mean=0),
    )
    data = data.select(data.participants[: common.most_people])
    verbs = (lambda: kf.fit(model, data)), (lambda: kf.reliability(model, data, session="session"))
    first_fit, first = (timed(verb)[0] for verb in verbs)
    (plain, _), (seconds, result) = (timed(verb, repeats=3) for verb in verbs)
    study = f"Reliability of a delta rule, {len(data.participants)} people × 2 sessions × 160 trials"
    yield study, f"{seconds:.2f} s ({first:.1f} s with compilation)"
    yield "A plain fit", f"{plain:.2f} s ({first_fit:.1f} s with compilation)"
    yield "Reliability costs", f"{seconds / plain:.1f}× ({first / first_fit:.1f}× with compilation)"
    for name, row in result.table.iterrows():
        yield name, "{correlation:.2f} ({lower:.2f} to {upper:.2f}); naively {naive:.2f}".format(**row)
