"""The progress bar of every long verb."""

from typing import Any

from tqdm.auto import tqdm


def bar(description: str, total: int | None, show: bool | None, unit: str = "fit") -> Any:
    """A bar on standard error. With `show=None` it appears only in a terminal or a notebook."""
    disable = None if show is None else not show
    return tqdm(desc=description, total=total, unit=f" {unit}s", disable=disable, leave=False)
