"""Run the steps of a report so that one failure loses nothing else, and keep what they warn of."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


@dataclasses.dataclass
class StepLog:
    """What went wrong in each step.

    Attributes:
        bar: The progress bar, which names the step that is running.
        cautions: Every warning and failure, in words.
        failures: The error of each step that failed.
    """

    bar: Any
    cautions: list[str] = dataclasses.field(default_factory=list)
    failures: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def attempt(self, step: str, function: Callable[..., T], *args: Any, **options: Any) -> T | None:
        """The function's result, or None if it fails."""
        self.bar.set_description(step)
        result = None
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                result = function(*args, **options)
            except Exception as error:  # a user's own learner or rule may fail in any way
                self.failures[step] = error
        texts = [f"{step}: {each.message}" for each in caught if issubclass(each.category, UserWarning)]
        if step in self.failures:
            texts.append(f"{step} failed: {_describe_error(self.failures[step])}")
        self.cautions += dict.fromkeys(texts)
        self.bar.update()
        return result


def _describe_error(error: Exception) -> str:
    return str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
