"""Turn a record into strict JSON plus plain arrays, and back.

What JSON lacks becomes an object whose key `"$"` is one of these:

    float         value: "nan", "inf" or "-inf"
    tuple         items
    dict          items, as [key, value] pairs, where a key is not text or is "$"
    array         member: the name of a .npy file
    objects       values, and codes: an array of positions in them
    na, nat       pandas' missing values
    timestamp     value, in ISO 8601
    frame         index, columns, and data: the values of each column
    range         start, stop, step, name
    index         values, name
    multiindex    levels, codes, names
    categorical   codes, categories, ordered
    zoned         utc: an array of times; zone: an IANA name or an offset in seconds
    nullable      dtype; values; missing: an array of flags
    text          dtype; values
    object        kind, and record: the fields of one of kfjax's own objects, such as a model or data

A cell or label of any other type is saved as its text.
"""

import dataclasses
import datetime
import math
import zoneinfo
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_TEXT = {"str", "string"}
_NULLABLE = {"boolean", "Float32", "Float64"} | {
    f"{u}Int{bits}" for u in ("", "U") for bits in (8, 16, 32, 64)
}


@dataclasses.dataclass(frozen=True)
class Saved:
    """An object as the file has it, before `kf.load` has looked up its kind."""

    kind: str
    record: dict[str, Any]


def _tag(kind: str, /, **fields: Any) -> dict[str, Any]:
    return {"$": kind, **fields}


class Encoder:
    """Builds the JSON of values, and gathers their arrays in `arrays` by member name."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
            value = value.item()
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else _tag("float", value=str(value))
        if isinstance(value, list | tuple):
            items = [self.value(item) for item in value]
            return items if isinstance(value, list) else _tag("tuple", items=items)
        if isinstance(value, dict):
            if all(isinstance(key, str) and key != "$" for key in value):
                return {key: self.value(item) for key, item in value.items()}
            return _tag("dict", items=[self.value(list(pair)) for pair in value.items()])
        if isinstance(value, pd.DataFrame):
            data = [self._column(column) for _, column in value.items()]
            return _tag(
                "frame", index=self._index(value.index), columns=self._index(value.columns), data=data
            )
        if hasattr(value, "saved_as"):
            return _tag("object", kind=value.saved_as, record=self.value(value.to_record()))
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value))
        raise TypeError(f"Cannot save a {type(value).__name__}: {value!r}")

    def _cell(self, cell: Any) -> Any:
        if cell is pd.NA or cell is pd.NaT:
            return _tag("na" if cell is pd.NA else "nat")
        if isinstance(cell, datetime.datetime):
            return _tag("timestamp", value=cell.isoformat())
        try:
            return self.value(cell)
        except TypeError:
            return str(cell)

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if not array.dtype.hasobject:
            member = f"arrays/{len(self.arrays)}.npy"
            self.arrays[member] = array
            return _tag("array", member=member)
        cells = array.astype(object).ravel()
        # Equality would merge 1, 1.0 and True, so only text is matched by value.
        keys = np.array([cell if isinstance(cell, str) else id(cell) for cell in cells], dtype=object)
        codes = pd.factorize(keys)[0]
        values = [self._cell(cell) for cell in cells[np.unique(codes, return_index=True)[1]]]
        return _tag("objects", values=values, codes=self._array(codes.reshape(array.shape)))

    def _column(self, column: pd.Series | pd.Index) -> dict[str, Any]:
        dtype, values = column.dtype, column.array
        if isinstance(dtype, np.dtype):
            return self._array(column.to_numpy())
        if isinstance(dtype, pd.CategoricalDtype):
            codes, categories = self._array(values.codes), self._index(dtype.categories)
            return _tag("categorical", codes=codes, categories=categories, ordered=bool(dtype.ordered))
        if isinstance(dtype, pd.DatetimeTZDtype):
            offset = dtype.tz.utcoffset(None) or datetime.timedelta()
            zone = getattr(dtype.tz, "key", None) or getattr(dtype.tz, "zone", None) or offset.total_seconds()
            return _tag("zoned", utc=self._array(values.tz_convert(None).to_numpy()), zone=zone)
        if dtype.name in _NULLABLE:
            filled = self._array(values.to_numpy(dtype.numpy_dtype, na_value=dtype.type(0)))
            return _tag("nullable", dtype=dtype.name, values=filled, missing=self._array(values.isna()))
        objects = self._array(column.to_numpy(dtype=object))
        return _tag("text", dtype=dtype.name, values=objects) if dtype.name in _TEXT else objects

    def _index(self, index: pd.Index) -> dict[str, Any]:
        if isinstance(index, pd.MultiIndex):
            levels = [self._index(level) for level in index.levels]
            codes = [self._array(np.asarray(level)) for level in index.codes]
            return _tag("multiindex", levels=levels, codes=codes, names=[self._cell(n) for n in index.names])
        if isinstance(index, pd.RangeIndex):
            return _tag(
                "range", start=index.start, stop=index.stop, step=index.step, name=self._cell(index.name)
            )
        return _tag("index", values=self._column(index), name=self._cell(index.name))


class Decoder:
    """Rebuilds what `Encoder` wrote, taking arrays from `load`. An object stays `Saved`."""

    def __init__(self, load: Callable[[str], np.ndarray]) -> None:
        self._builders: dict[str, Callable[..., Any]] = {**_BUILDERS, "object": Saved}
        self._builders["array"] = lambda member: load(member)

    def value(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.value(item) for item in node]
        if not isinstance(node, dict):
            return node
        fields = {key: self.value(item) for key, item in node.items() if key != "$"}
        return self._builders[node["$"]](**fields) if "$" in node else fields


def _objects(values: list[Any], codes: np.ndarray) -> np.ndarray:
    return np.fromiter(values, dtype=object, count=len(values))[codes.ravel()].reshape(codes.shape)


def _frame(index: pd.Index, columns: pd.Index, data: list[Any]) -> pd.DataFrame:
    series = {position: pd.Series(values, dtype=values.dtype) for position, values in enumerate(data)}
    return pd.DataFrame(series, index=pd.RangeIndex(len(index))).set_axis(index).set_axis(columns, axis=1)


def _zoned(utc: np.ndarray, zone: str | float) -> Any:
    if isinstance(zone, str):
        return pd.array(utc).tz_localize("UTC").tz_convert(zoneinfo.ZoneInfo(zone))
    return pd.array(utc).tz_localize("UTC").tz_convert(datetime.timezone(datetime.timedelta(seconds=zone)))


def _nullable(dtype: str, values: np.ndarray, missing: np.ndarray) -> Any:
    if dtype not in _NULLABLE:
        raise ValueError(f"unknown column type {dtype!r}")
    array = pd.array(values, dtype=dtype)
    array[missing] = pd.NA
    return array


def _text(dtype: str, values: np.ndarray) -> Any:
    if dtype == "string":
        return pd.array(values, dtype="string")
    default = pd.Series(["text"]).dtype  # `object` before pandas 3
    return values if isinstance(default, np.dtype) else pd.array(values, dtype=default)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "float": lambda value: float(value),
    "tuple": lambda items: tuple(items),
    "dict": lambda items: dict(items),
    "objects": _objects,
    "na": lambda: pd.NA,
    "nat": lambda: pd.NaT,
    "timestamp": lambda value: pd.Timestamp(datetime.datetime.fromisoformat(value)),
    "frame": _frame,
    "range": pd.RangeIndex,
    "index": lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
    "multiindex": lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    "categorical": lambda codes, categories, ordered: pd.Categorical.from_codes(codes, categories, ordered),
    "zoned": _zoned,
    "nullable": _nullable,
    "text": _text,
}
