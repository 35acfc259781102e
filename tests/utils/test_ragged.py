"""Rows of unequal length against plain lists."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from kfjax.utils import ragged
from kfjax.utils.batching import map_ragged, map_rows
from kfjax.utils.ragged import Ragged


def test_common_lengths_are_round_and_none_is_padded_by_more_than_half():
    assert all(ragged.round_length(length) == length for length in (60, 100, 150, 200, 300, 1000))
    lengths = np.arange(20, 20_001)
    padded = np.array([ragged.round_length(length) for length in lengths])
    assert np.all((lengths <= padded) & (padded < 1.5 * lengths))
    assert len(set(padded[lengths <= 1000])) == 13
    assert ragged.round_length(7 * 26, multiple=26) == 8 * 26


@pytest.mark.parametrize("spread", [0.1, 1, 3])
def test_padding_follows_the_entries_however_lengths_are_spread(spread):
    lengths = np.ceil(100 * np.random.default_rng(0).lognormal(0, spread, 5000)).astype(int)
    buckets = ragged.split_rows(Ragged(None, lengths))
    assert_array_equal(np.sort(np.concatenate([index for index, _ in buckets])), np.arange(5000))
    assert all(lengths[index].max() <= length for index, length in buckets)
    assert sum(len(index) * length for index, length in buckets) < 1.6 * lengths.sum()


def test_a_small_table_is_one_bucket():
    ((index, length),) = ragged.split_rows(Ragged(None, np.arange(5, 190, 2)))
    assert (len(index), length) == (93, 200)


def test_mapping_over_buckets_gives_what_a_loop_over_rows_gives():
    rng = np.random.default_rng(0)
    lengths = rng.permutation([*rng.integers(1, 20, 40), 11_000, 12_000])
    rows, weights = [rng.integers(9, size=length, dtype=np.int32) for length in lengths], np.arange(42)
    table = Ragged(np.concatenate(rows), lengths, lambda padded, real: padded * real)
    assert len(ragged.split_rows(table)) == 2
    sums = map_rows(jax.jit(lambda both: both[0] * both[1].sum(axis=1)), (weights, table), 8)
    assert_array_equal(sums, [weight * row.sum() for weight, row in zip(weights, rows, strict=True)])
    running = map_ragged(jax.jit(lambda padded: padded.cumsum(axis=1)), table, 8)
    assert_array_equal(running, np.concatenate([row.cumsum() for row in rows]))
    assert_array_equal(table.select(np.array([7, 2])).values, np.concatenate([rows[7], rows[2]]))
