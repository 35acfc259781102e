"""Sizes far above real use, beyond which a simulated study would exhaust the memory that holds it."""

MAX_TRIALS = 3 * 10**7  # of all participants together: about 4 GB at the peak, with four arms
MAX_PAYOFFS = 25 * 10**7  # those trials × arms: 2 GB
MAX_OWN_PAYOFFS = 10**7  # one participant's trials × arms, as for a fit
MAX_ARMS = 10_000
MAX_GRID_ARMS = 4096  # whose means are drawn from a dense covariance


def most_participants(trials: int, arms: int) -> int:
    """How many participants of so many trials and arms one study can hold."""
    return min(MAX_TRIALS // trials, MAX_PAYOFFS // (trials * arms))


def check_size(participants: int, trials: int, arms: int) -> None:
    """Raise a `ValueError` for a study that is too large, before any of it is drawn."""
    if arms > MAX_ARMS:
        raise ValueError(f"The task has {arms:,} arms, and the limit is {MAX_ARMS:,}.")
    if trials * arms > MAX_OWN_PAYOFFS:
        raise ValueError(
            f"Each participant would have {trials:,} trials of {arms:,} arms, and the limit on trials × arms "
            f"is {MAX_OWN_PAYOFFS:,}. Shorten the task."
        )
    if participants > (most := most_participants(trials, arms)):
        raise ValueError(
            f"{participants:,} participants are too many to hold in memory. With {trials:,} trials of "
            f"{arms:,} arms each, the limit is {most:,}. Simulate them in parts, each with its own `seed`."
        )
