"""A name for a function and its static arguments that is the same in every process with the same code.

It lets a second process find a compiled program without tracing it. Only kfjax's own code and its
dependencies are known by name. A user's function can change under its name, or read a global, so it has no
fingerprint.
"""

import io
import pickle
import sys
from pathlib import Path
from typing import Any

import jax

_DEPENDENCIES = ("equinox", "jax", "jaxlib", "numpy")
_KNOWN = {"builtins", "collections", "copyreg", "functools", "kfjax", "numpyro", *_DEPENDENCIES}


def _describe_source() -> list[tuple[str, int, int]]:
    """The size and time of each source file, which is how Python knows its own bytecode to be current."""
    statuses = ((str(path), path.stat()) for path in Path(__file__).parents[1].rglob("*.py"))
    return sorted((path, status.st_size, status.st_mtime_ns) for path, status in statuses)


_SOURCE = _describe_source()  # on import, since the files may change while this process runs


class _Pickler(pickle.Pickler):
    """Pickle names each class and function by its module. This notes their packages."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # so that equal values give equal bytes, whether or not they are one object
        self.packages = set(_DEPENDENCIES)

    def reducer_override(self, value: Any) -> Any:
        package = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
        if package not in _KNOWN:
            raise pickle.PicklingError(f"{package} is not known by name")
        self.packages.add(package)
        return NotImplemented


def fingerprint(value: Any) -> bytes | None:
    """Bytes that change with `value`, the code that it refers to, and JAX's settings. Never unpickle them."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError, RecursionError):
        return None
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in sorted(pickler.packages)]
    settings = sorted((name, str(setting)) for name, setting in jax.config.values.items())
    return file.getvalue() + repr((sys.version, versions, settings, _SOURCE)).encode()
