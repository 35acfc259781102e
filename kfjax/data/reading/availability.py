"""Which arms were on offer on each trial, from `offered` or `available`."""

from typing import Any

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading import choices
from kfjax.data.reading.columns import Roles
from kfjax.data.reading.options import Options
from kfjax.data.reading.ordering import Order, Rows
from kfjax.data.source import Source

ON_OFFER_PREFIX = "arm_on_offer_"


def on_offer_columns(arms: list[Any]) -> list[str]:
    """The names under which simulated data say whether each arm was on offer."""
    return [f"{ON_OFFER_PREFIX}{arm}" for arm in arms]


def use_simulated_columns(source: Source, roles: Roles, options: Options) -> tuple[Roles, Options]:
    """Take the `on_offer_columns` as `available`, and their labels as `arms`, unless those are stated."""
    names = [name for name in source.table if name.startswith(ON_OFFER_PREFIX)]
    if len(names) < 2 or options.stated & {"offered", "available"}:
        return roles, options
    if options.arms is None:
        labels = [name.removeprefix(ON_OFFER_PREFIX) for name in names]
        keys = zip(labels, cells.match_keys(cells.parse_integers(labels)), strict=True)
        options = options._replace(arms=[label if isinstance(key, str) else key for label, key in keys])
    return roles._replace(available=names), options


def read_availability(
    source: Source,
    roles: Roles,
    options: Options,
    choice: np.ndarray,
    arms: list[Any],
    rows: Rows,
    order: Order,
) -> np.ndarray | None:
    """Rows × arms: whether the arm was on offer. None if nothing says that any was not."""
    if options.offered_as_chosen:
        label = pd.factorize(rows.block * (rows.context.max() + 1) + rows.context)[0]
        available = _infer_from_choices(order.beliefs, label, choice, len(arms))
    elif roles.offered:
        available = choices.read_offered(source, roles, choice, arms, options.missing)
    elif roles.available:
        available = np.column_stack([source.flags(name, needed=choice >= 0) for name in roles.available])
        remedy = (
            "That arm was chosen, so it was on offer. Check that `available` follows the order of `arms`."
        )
        for arm, name in enumerate(roles.available):
            source.check_cells(name, (choice == arm) & ~available[:, arm], remedy)
    else:
        return None
    return available | ~available.any(axis=1, keepdims=True)  # a rule needs an arm even on a missed trial


def _infer_from_choices(block: np.ndarray, label: np.ndarray, choice: np.ndarray, n_arms: int) -> np.ndarray:
    """Rows × arms: whether the arm was chosen in the row's `block`, which has that `label`.

    Where one block of a label shows every arm that anyone chose under it, all its blocks offered those, so
    that a person who never tries an arm is still scored against it.
    """
    own = find_chosen_arms(block, choice, n_arms)
    label = label[np.unique(block, return_index=True)[1]]
    anyone = np.zeros((label.max() + 1, n_arms), bool)
    np.logical_or.at(anyone, label, own)
    fixed = np.isin(label, label[(own == anyone[label]).all(axis=1)])
    return np.where(fixed[:, None], anyone[label], own)[block]


def find_chosen_arms(block: np.ndarray, choice: np.ndarray, n_arms: int) -> np.ndarray:
    """Blocks × arms: whether the arm was ever chosen."""
    chosen = np.zeros((block.max() + 1, n_arms), bool)
    chosen[block[choice >= 0], choice[choice >= 0]] = True
    return chosen
