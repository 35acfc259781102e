"""Options for XLA's compiler that apply to one function, and so change nothing in the user's process."""

import functools
from collections.abc import Callable
from typing import Any

import jaxlib

from kfjax.utils import devices

# Unless asked, XLA on a CPU keeps to 256-bit vectors, and copies a loop's state more often than it must.
_CPU_OPTIONS = {"xla_cpu_prefer_vector_width": 512, "xla_cpu_copy_insertion_use_region_analysis": True}
# They are XLA's internals, and a release that has dropped one would refuse to compile anything.
_TESTED_JAXLIB = ("0.10.", "0.11.", "0.12.")


def compiler_options() -> dict[str, Any]:
    """The options that make loops faster, on a CPU and with a jaxlib that is known to take them."""
    return (
        dict(_CPU_OPTIONS)
        if jaxlib.__version__.startswith(_TESTED_JAXLIB) and not devices.on_accelerator()
        else {}
    )


def tuned(jit: Callable[..., Any], **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """The decorator `jit`, with `options` and the `compiler_options`."""
    return functools.partial(_LazyJit, functools.partial(jit, **options))


class _LazyJit:
    """A function that is jitted on first use: asking for the device on import would break jax.distributed."""

    def __init__(self, jit: Callable[..., Any], function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._jitted = functools.cache(lambda: jit(function, compiler_options=compiler_options()))

    def __call__(self, *arguments: Any) -> Any:
        return self._jitted()(*arguments)

    def lower(self, *arguments: Any) -> Any:
        return self._jitted().lower(*arguments)
