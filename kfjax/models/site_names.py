"""How the sites of a hierarchical model are spelled: `<kind>_<family>`, or `<kind>_<family>_shift`.

A family is one parameter, or all levels of one that varies by condition. No other module makes or takes apart
these names, which users write in `model.group_prior` and which are part of the saved format.

| Kind | The site holds |
|---|---|
| `mu`, `sigma` | The population's mean and SD on the linked scale |
| `effect` | The coefficients of between-person terms |
| `offset` | Each participant's non-centred random effect |
| `group` | The population's median in natural units, or the value of a shared parameter |

A correlated population also has `correlation`, with an element for each pair of parameters. It follows from
the site `partial_correlation`.
"""

from collections.abc import Container
from typing import Literal, NamedTuple

from kfjax.models import names

Kind = Literal["mu", "sigma", "effect", "offset", "group"]

CORRELATION, PARTIAL_CORRELATION = "correlation", "partial_correlation"
_SHIFT = "_shift"


class SiteName(NamedTuple):
    """The parts of a site's name. A `shift` describes the differences between the family's levels."""

    kind: str
    family: str
    shift: bool


def term_name(family: str, *, shift: bool = False) -> str:
    """What the names of one random effect's sites have in common."""
    return family + _SHIFT if shift else family


def site_name(kind: Kind, family: str, *, shift: bool = False) -> str:
    return f"{kind}_{term_name(family, shift=shift)}"


def parse_site(site: str, declared: Container[str]) -> SiteName:
    """The inverse of `site_name`. A `declared` parameter's own name may end in `_shift`."""
    kind, _, term = site.partition("_")
    shift = term.endswith(_SHIFT) and names.base(term) not in declared
    return SiteName(kind, term.removesuffix(_SHIFT) if shift else term, shift)
