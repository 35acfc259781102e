"""Rows of unequal length, stored end to end, and the few lengths to which they are padded for computing.

Compiled code needs rectangular arrays, and is compiled anew for each shape. So rows of similar length are
gathered into a *bucket*, and each bucket is padded to a round length. Memory and time then follow the number
of entries, and not rows × the longest row, and a new table seldom brings a new shape.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 6, 8, 10)  # times a power of ten
_SHORTEST = 20
_WORTH_COMPILING = 100_000  # entries of padding that cost about as much as one more compilation


class Bucket(NamedTuple):
    """The indices of some rows, in ascending order, and the length to which they are padded."""

    index: np.ndarray  # type: ignore[assignment]
    length: int


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of unequal length. In a pytree of arrays that share a first axis, it counts as one such array.

    Attributes:
        values: A pytree of NumPy arrays, whose first axis has every row's entries, end to end.
        lengths: Each row's number of entries, which is at least 1.
        pad: Padding repeats a row's last entry. This may then change it, given where the entries are real.
        multiple: Every padded length is a multiple of this.
    """

    values: Any
    lengths: np.ndarray
    pad: Callable[[Any, np.ndarray], Any] | None = dataclasses.field(default=None, metadata={"static": True})
    multiple: int = dataclasses.field(default=1, metadata={"static": True})

    def __len__(self) -> int:
        return len(self.lengths)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """Where each row starts in `values`."""
        return np.cumsum(self.lengths) - self.lengths

    @functools.cached_property
    def _common_length(self) -> int | None:
        return None if np.ptp(self.lengths) else int(self.lengths[0])

    @classmethod
    def of_rectangular(cls, rows: Any, pad: Callable[[Any, np.ndarray], Any] | None = None) -> "Ragged":
        """Arrays of rows × one length, so that they can be padded to a round one."""
        n_rows, length = jax.tree.leaves(rows)[0].shape[:2]
        values = jax.tree.map(lambda array: array.reshape(n_rows * length, *array.shape[2:]), rows)
        return cls(values, np.full(n_rows, length), pad)

    def with_values(self, values: Any) -> "Ragged":
        return dataclasses.replace(self, values=values)

    def select(self, index: np.ndarray) -> "Ragged":
        """The rows at `index`, in that order."""
        lengths = self.lengths[index]
        entries = np.arange(lengths.sum()) + np.repeat(
            self.starts[index] - np.cumsum(lengths) + lengths, lengths
        )
        values = jax.tree.map(lambda array: array[entries], self.values)
        return dataclasses.replace(self, values=values, lengths=lengths)

    def buckets(self) -> list[Bucket]:
        """Buckets that are no longer than they must be, for code that is compiled for each table anyway."""
        found = bucket_by_length(self.lengths, _WORTH_COMPILING)
        return [Bucket(index, n + -n % self.multiple) for index, n in found]

    def take(self, index: np.ndarray, length: int) -> Any:
        """The rows at `index`, as arrays of rows × `length`, which none of them may exceed."""
        if length == self._common_length:
            rows: Any = slice(None) if len(index) == len(self) and np.all(np.diff(index) == 1) else index
            return jax.tree.map(lambda a: a.reshape(len(self), length, *a.shape[1:])[rows], self.values)
        lengths, position = self.lengths[index, None], np.arange(length)
        entries = self.starts[index, None] + np.minimum(position, lengths - 1)
        padded = jax.tree.map(lambda array: np.take(array, entries, axis=0), self.values)
        return padded if self.pad is None else self.pad(padded, position < lengths)

    def padded(self) -> Any:
        """All rows, padded to the longest."""
        return self.take(np.arange(len(self)), int(self.lengths.max()))

    def merge_entries(self, buckets: Sequence[Bucket], padded: Sequence[np.ndarray]) -> np.ndarray:
        """One array laid out like `values`, from an array of rows × padded length for each of the buckets."""
        shape = self.lengths.sum(), *padded[0].shape[2:]
        if len(buckets) == 1 and self._common_length:
            return padded[0][:, : self._common_length].reshape(shape)
        merged = np.empty(shape, padded[0].dtype)
        for (index, length), array in zip(buckets, padded, strict=True):
            real = np.arange(length) < self.lengths[index, None]
            merged[(self.starts[index, None] + np.arange(length))[real]] = array[real]
        return merged


def count_rows(rows: Any) -> int:
    """The number of rows in a pytree of arrays and `Ragged`s."""
    return len(jax.tree.leaves(rows, _is_ragged)[0])


def take_rows(rows: Any, index: np.ndarray, length: int) -> Any:
    """The rows at `index` of such a pytree, with each `Ragged` padded to `length`."""
    return jax.tree.map(
        lambda leaf: leaf.take(index, length) if _is_ragged(leaf) else leaf[index], rows, is_leaf=_is_ragged
    )


def select_rows(rows: Any, index: np.ndarray) -> Any:
    """The rows at `index` of such a pytree, of which each `Ragged` stays one."""
    return jax.tree.map(
        lambda leaf: leaf.select(index) if _is_ragged(leaf) else leaf[index], rows, is_leaf=_is_ragged
    )


def merge_rows(buckets: Sequence[Bucket], outputs: Sequence[Any]) -> Any:
    """A pytree of arrays with all rows in order, from one for each of the buckets. They may be traced."""
    if len(buckets) == 1:
        return outputs[0]
    order = np.argsort(np.concatenate([bucket.index for bucket in buckets]))

    def merge(*arrays: Any) -> Any:
        return (np if isinstance(arrays[0], np.ndarray) else jnp).concatenate(arrays)[order]

    return jax.tree.map(merge, *outputs)


def find_ragged(rows: Any) -> Ragged | None:
    """The first `Ragged` in such a pytree. Any others must have the same lengths."""
    return next(filter(_is_ragged, jax.tree.leaves(rows, _is_ragged)), None)


def split_rows(rows: Any) -> list[Bucket]:
    """The buckets of such a pytree, of round lengths. Without a `Ragged` there is one, of length 0."""
    if (ragged := find_ragged(rows)) is None:
        return [Bucket(np.arange(count_rows(rows)), 0)]
    buckets = []
    for index, exact in ragged.buckets():
        rounded = round_length(exact, ragged.multiple)
        buckets.append(Bucket(index, rounded if len(index) * (rounded - exact) < _WORTH_COMPILING else exact))
    return buckets


def bucket_by_length(lengths: np.ndarray, worth: int) -> list[Bucket]:
    """Buckets from the shortest up, each as long as its longest row.

    Rows join the next longer ones, unless their bucket would then have `worth` entries of such padding.
    """
    distinct, which = np.unique(lengths, return_inverse=True)
    rounded = np.array([round_length(int(length)) for length in distinct])[which]
    sizes, buckets, shortest = np.unique(rounded), [], 0
    for size, following in zip(sizes, [*sizes[1:], np.inf], strict=True):
        index = np.flatnonzero((rounded > shortest) & (rounded <= size))
        if np.sum(following - rounded[index]) >= worth:
            buckets.append(Bucket(index, int(lengths[index].max())))
            shortest = size
    return buckets


def round_length(length: int, multiple: int = 1) -> int:
    """The padded length for rows of this `length`. With a `multiple`, it is a round number of those."""
    return round_up(max(length, _SHORTEST)) if multiple == 1 else multiple * round_up(-(-length // multiple))


def round_up(number: int) -> int:
    """The least of 1, 2, 3, 4, 6, 8, 10, 15, 20, 30, 40, 60, 80, 100, 150… that is not below `number`."""
    power = 10 ** (len(str(number)) - 1)
    return next(int(each * power) for each in _ROUND_NUMBERS if each * power >= number)


def _is_ragged(node: Any) -> bool:
    return isinstance(node, Ragged)
