"""Sizes far above real use, beyond which a search would only exhaust time or memory."""

MAX_PARAMETERS = 200  # every problem keeps a dense Hessian
MAX_STARTS = 10_000


def check_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise ValueError(
            f"There are {count:,} free parameters, and the limit is {MAX_PARAMETERS}. If one varies by a "
            "column, check that the column holds a condition and not, say, the trial number."
        )
