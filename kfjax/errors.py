"""The errors and warnings that kfjax raises, and the wording that they share."""

import difflib
from collections.abc import Iterable


class DataError(ValueError):
    """A table of choices cannot be used as it is. The message names the place and the remedy."""


class IdentifiabilityWarning(UserWarning):
    """Different values of the parameters give the same probabilities, so no data can tell them apart."""


class ConvergenceWarning(UserWarning):
    """A sampler's chains failed a check, so their estimates cannot be trusted yet."""


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """Say that there is no `kind` called `name`, with the likeliest one meant and all that exist."""
    names = [str(each) for each in known]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    return f"There is no {kind} {name!r}.{hint} The {kind}s are: {', '.join(names) or 'none'}."
