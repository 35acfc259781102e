"""A delta rule with two rates for 965 people, against SciPy with a hand-derived gradient in Numba."""

import kfjax as kf
from benchmarks.common import Rows, bahrami, people, quality, search_of, timed
from benchmarks.fitting import peer_fit
from benchmarks.peers import two_rates

MODEL = kf.preset("delta-softmax", signed=True)


def run() -> Rows:
    data = bahrami()
    first, _ = timed(lambda: kf.fit(MODEL, data))
    seconds, fit = timed(lambda: kf.fit(MODEL, data), repeats=3)
    everyone = people(data)
    yield (
        f"kfjax, {len(everyone)} people × {fit.starts} starts",
        f"{seconds:.2f} s ({first:.1f} s with compilation)",
    )
    error = max(two_rates.gradient_error(search_of(fit), person) for person in everyone[:3])
    assert error < 1e-6, f"The peer's gradient is off by {error:.0e}."
    yield "The peer's gradient against central differences", f"within {error:.0e}"
    numba, theirs = peer_fit(two_rates.in_numba, fit, everyone)
    yield "Numba and SciPy", f"{numba:.1f} s: kfjax is {numba / seconds:.1f}× as fast"
    yield "kfjax's fits against those", quality(fit.table["log_likelihood"], theirs)
