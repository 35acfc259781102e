"""Compare outputs with the values that `record.py` stored.

A table may gain columns; anything else that differs fails. A long column or array is stored as a digest.
"""

import json
import os
import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pytest

RECORDING = os.environ.get("KFJAX_RECORD") == "1"
LONGEST = 48

# Tolerances, as (relative, absolute).
EXACT = (1e-9, 1e-11)  # a pure computation in float64
OPTIMUM = (1e-6, 1e-8)  # the value of an objective at its optimum
ESTIMATE = (1e-4, 2e-5)  # the place of an optimum, and what follows from it
ERROR = (1e-3, 1e-4)  # a Hessian by finite differences, an interval's end, or a nested search
ANY = (0, np.inf)  # depends on the path of a search, so it need only be there


def slow(test):
    return pytest.mark.slow(pytest.mark.ci(test))


def slow_case(*values):
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.ci])


def digest(values):
    """The first values, and means under uneven weights, which a change of any value or of the order moves."""
    if any(isinstance(each, str) for each in values):
        return {"first": values[:3], "crc": str(zlib.crc32(json.dumps(values).encode()))}
    numbers = np.array(values, float)
    weights = 1 + np.arange(len(numbers)) * 0.6180339887498949 % 1
    finite = np.where(np.isfinite(numbers), numbers, 0)
    odd = [(place, each) for place, each in enumerate(values) if each is None or np.isinf(each)]
    return {
        "first": values[:3],
        "size and blanks": f"{len(values)} {len(odd)} {zlib.crc32(json.dumps(odd).encode())}",
        "means": plain([np.mean(weights * np.maximum(sign * finite, 0)) for sign in (1, -1)]),
    }


def plain(value):
    """A value as JSON, with `None` for a blank and 12 digits for a number."""
    if isinstance(value, pd.DataFrame):
        columns = {str(name): plain(column.tolist()) for name, column in value.items()}
        return {"rows": plain(value.index.tolist()), "columns": columns}
    if isinstance(value, pd.Series):
        return {"rows": plain(value.index.tolist()), "values": plain(value.tolist())}
    if isinstance(value, Mapping):
        return {str(name): plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        if len(value) <= LONGEST:
            return [plain(each) for each in value]
        return digest([str(plain(each)) if isinstance(each, tuple) else plain(each) for each in value])
    if hasattr(value, "shape"):
        array = np.asarray(value)
        if array.ndim > 1:
            return {"shape": str(array.shape), "values": plain(array.ravel().tolist())}
        return plain(array.tolist())
    if pd.isna(value):
        return None
    return float(f"{value:.12g}") if isinstance(value, float) else value


def differences(old, new, tolerance, by_name, path):
    if isinstance(old, dict) and isinstance(new, dict):
        if not path.endswith("/columns"):
            yield from (f"{path}/{name} is new" for name in new if name not in old)
        for name, each in old.items():
            if name in new:
                within = by_name.get(name, tolerance)
                yield from differences(each, new[name], within, by_name, f"{path}/{name}")
            else:
                yield f"{path}/{name} is lost"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for place, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, by_name, f"{path}[{place}]")
    elif old != new:
        numbers = isinstance(old, int | float) and isinstance(new, int | float) and np.isfinite(old)
        if not (numbers and abs(new - old) <= tolerance[0] * abs(old) + tolerance[1]):
            yield f"{path} was {old!r}, and is {new!r}"


class Pins:
    """One test's pins."""

    def __init__(self, file, test):
        self.file, self.prefix, self.seen, self.problems = file, f"{test}: ", {}, []
        self.stored = self.read()

    def read(self):
        return json.loads(self.file.read_text("utf-8")) if self.file.exists() else {}

    def recorded(self, name, value):
        """The record of `value`, for a comparison of the test's own."""
        key = self.prefix + name
        assert key not in self.seen, f"two pins are named {key}"
        self.seen[key] = plain(value)
        return self.seen[key] if RECORDING else self.stored[key]

    def __call__(self, name, value, tolerance=EXACT, **by_name):
        """Hold `value` to its record. Keywords give the tolerances of single columns or keys."""
        old = self.recorded(name, value)
        self.problems += differences(old, self.seen[self.prefix + name], tolerance, by_name, name)

    def finish(self):
        if RECORDING:
            kept = {key: each for key, each in self.read().items() if not key.startswith(self.prefix)}
            lines = [
                f"{json.dumps(key)}:{json.dumps(each, separators=(',', ':'), ensure_ascii=False)}"
                for key, each in sorted((kept | self.seen).items())
            ]
            self.file.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
            return
        unchecked = [key for key in self.stored if key.startswith(self.prefix) and key not in self.seen]
        self.problems += [f"{key} is no longer checked" for key in unchecked]
        if self.problems:
            pytest.fail("\n".join([f"{len(self.problems)} differences:", *self.problems[:30]]), pytrace=False)
