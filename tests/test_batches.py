"""Taking, joining and storing random nests of arrays, against plain NumPy."""

import itertools
import math
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import pytest
from msgspec import Struct

from edcli import EdcliError
from edcli.batches import Batch, BatchStore, SpillFile, concatenate, take

SEEDS = range(60)
DTYPES = [bool, np.uint8, np.int16, np.uint64, np.float32, np.float64]
SHARED_VALUES = [None, 7, 0.5, "text"]


@dataclass(frozen=True)
class Pair(Batch):
    left: Any
    right: Any


class Record(Struct):
    left: Any
    right: Any


CONTAINERS = [Pair, Record, lambda left, right: {"b": left, "a": right}, lambda *two: list(two), lambda *two: two]


def random_array(rng, dtype, leading, rows):
    """In any layout that NumPy has. A constant one draws from few values, so that parts often agree."""
    layout = rng.choice(["plain", "fortran", "strided", "reversed", "constant", "constant"])
    if layout == "constant":
        first_row = np.arange(math.prod(leading)).reshape(*leading, 1) * (rng.random() < 0.8) + (rng.random() < 0.8)
        return np.broadcast_to(first_row.astype(dtype), (*leading, rows))
    values = rng.integers(2 if dtype is bool else 250, size=(*leading, 2 * rows)).astype(dtype)
    if values.dtype.kind == "f":
        values[values < 25] = np.nan
    half = values[..., :rows]
    views = {"plain": half.copy(), "fortran": half.copy("F"), "strided": values[..., ::2], "reversed": half[..., ::-1]}
    return views[layout]


def random_nest(rng, has_bytes=False, depth=3):
    """A function from a number of rows to a new batch. All of its batches have one structure."""
    if depth == 3 or (depth and rng.random() < 0.7):
        container = CONTAINERS[rng.integers(len(CONTAINERS))]
        left, right = (random_nest(rng, has_bytes, depth - 1) for _ in range(2))
        return lambda rows: container(left(rows), right(rows))
    if rng.random() < 0.2:
        shared = SHARED_VALUES[rng.integers(len(SHARED_VALUES))]
        return lambda _: shared
    if has_bytes and rng.random() < 0.25:
        return rng.bytes
    leading = [(), (), (), (1,), (3,), (2, 3), (0,)][rng.integers(7)]
    return partial(random_array, rng, DTYPES[rng.integers(len(DTYPES))], leading)


def random_sizes(rng):
    """The largest spans several pages of a spill file."""
    return rng.choice([0, 1, 2, 17, 1_500], rng.integers(1, 6)).tolist()


def flattened(batch, path=()):
    """Each leaf by its path, which also holds the type of every container on the way."""
    if isinstance(batch, Pair | Record):
        parts = [("left", batch.left), ("right", batch.right)]
    elif isinstance(batch, dict | list | tuple):
        parts = batch.items() if isinstance(batch, dict) else enumerate(batch)
    else:
        return {path: batch}
    return dict(item for key, part in parts for item in flattened(part, (*path, type(batch), key)).items())


def assert_holds(batch, expected):
    leaves = flattened(batch)
    assert list(leaves) == list(expected)
    for path, leaf in leaves.items():
        assert type(leaf) is type(expected[path]), path
        if isinstance(leaf, np.ndarray):
            np.testing.assert_array_equal(leaf, expected[path], strict=True)
        else:
            assert leaf == expected[path], path


def by_numpy(operation, *batches):
    """The leaves that come of an operation on the arrays at each path. Any other leaf is that of the first batch."""
    leaves = list(map(flattened, batches))
    return {
        path: operation([np.array(each[path]) for each in leaves]) if isinstance(leaf, np.ndarray) else leaf
        for path, leaf in leaves[0].items()
    }


def copied(batch):
    return by_numpy(lambda arrays: arrays[0], batch)


def joined_by_numpy(batches):
    return by_numpy(partial(np.concatenate, axis=-1), *batches)


def picks(rng, rows):
    masks = [rng.random(rows) < share for share in (0, 0.5, 1)]
    indices = [np.empty(0, int), rng.permutation(rows), rng.integers(-rows, max(rows, 1), 2 * rows)]
    return [*masks, *indices, slice(None), slice(0, 0), slice(1, -1), slice(None, None, -2), slice(rows, rows + 5)]


@pytest.mark.parametrize("seed", SEEDS)
def test_take_indexes_the_last_axis_of_every_array(seed):
    rng = np.random.default_rng(seed)
    new_batch = random_nest(rng, has_bytes=True)
    for rows in (0, 1, 3, 40):
        batch = Pair(new_batch(rows), np.arange(rows))
        before = copied(batch)
        for pick in picks(rng, rows):
            expected = by_numpy(lambda arrays, pick=pick: arrays[0][..., pick], batch)
            assert_holds(take(batch, pick), expected)
            assert_holds(batch.take(pick), expected)
        assert_holds(batch, before)


def test_take_filters_a_polars_column_by_a_mask():
    found = take({"cells": pl.Series(["a", None, "c"]), "lines": np.arange(3)}, np.array([False, True, True]))
    assert found["cells"].to_list() == [None, "c"] and found["lines"].tolist() == [1, 2]


@pytest.mark.parametrize("seed", SEEDS)
def test_concatenate_joins_the_last_axis_and_empties_the_list(seed):
    rng = np.random.default_rng(seed)
    batches = list(map(random_nest(rng, has_bytes=True), random_sizes(rng)))
    expected = joined_by_numpy(batches)
    assert_holds(concatenate(batches), expected)
    assert batches == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_batch_that_is_cut_up_and_joined_is_as_it_was(seed):
    rng = np.random.default_rng(seed)
    batch, cuts = random_nest(rng)(30), [0, *np.sort(rng.integers(31, size=4)), 30]
    parts = [take(batch, slice(start, end)) for start, end in itertools.pairwise(cuts)]
    assert_holds(concatenate(parts), copied(batch))


def test_concatenate_refuses_batches_with_different_numbers_of_arrays():
    with pytest.raises(ValueError, match="zip"):
        concatenate([Pair(np.ones(2), np.ones(2)), Pair(np.ones(2), None)])


def test_concatenate_frees_the_parts_of_one_array_before_it_joins_the_next(monkeypatch):
    batches = [Pair(np.ones(5), np.ones(5)) for _ in range(2)]
    parts = [weakref.ref(array) for batch in batches for array in (batch.left, batch.right)]
    alive, join = [], np.concatenate

    def count_and_join(*arguments, **options):
        alive.append(sum(part() is not None for part in parts))
        return join(*arguments, **options)

    monkeypatch.setattr(np, "concatenate", count_and_join)
    concatenate(batches)
    assert alive == [4, 2]


def store_with(batches, memory_bytes, spill_file=None):
    store = BatchStore(memory_bytes, spill_file)
    for batch in batches:
        store.add(batch)
    return store


@pytest.mark.parametrize("seed", SEEDS)
def test_a_store_gives_back_what_it_was_given_however_much_has_spilled(seed):
    rng = np.random.default_rng(seed)
    left, right = random_nest(rng, has_bytes=True), random_nest(rng, has_bytes=True)
    batches = [Pair(left(rows), right(rows)) for rows in random_sizes(rng)]
    for memory_bytes in (0, 100, 5_000, math.inf):
        store = store_with(batches, memory_bytes)
        for found, batch in zip([*store, *store], 2 * batches, strict=True):
            assert_holds(found, copied(batch))
        for found, batch in zip(store.each(lambda batch: batch.right), batches, strict=True):
            assert_holds(found, copied(batch.right))
        expected = joined_by_numpy([(batch.right, batch.left) for batch in batches])
        assert_holds(store.joined(lambda batch: (batch.right, batch.left)), expected)


@pytest.mark.parametrize("seed", range(10))
def test_stores_may_share_a_spill_file_and_be_read_while_they_grow(seed):
    rng, spill_file = np.random.default_rng(seed), SpillFile()
    new_batch, stores, given = random_nest(rng, has_bytes=True), [BatchStore(0, spill_file) for _ in range(2)], [[], []]
    for index in rng.integers(2, size=8):
        given[index].append(new_batch(rng.integers(900)))
        stores[index].add(given[index][-1])
        for found, batch in zip(itertools.chain(*stores), itertools.chain(*given), strict=True):
            assert_holds(found, copied(batch))


@pytest.mark.parametrize("memory_bytes", [0, 3, math.inf])
def test_a_store_takes_bare_bytes(memory_bytes):
    chunks = [b"ab", b"", b"\0", np.random.default_rng(0).bytes(70_000), b"end\0"]
    found = list(store_with(chunks, memory_bytes))
    assert found == chunks and {type(chunk) for chunk in found} == {bytes}


@pytest.mark.parametrize(("memory_bytes", "kept"), [(0, 0), (79, 0), (80, 1), (239, 2), (240, 3), (math.inf, 4)])
def test_a_store_keeps_in_memory_only_the_first_arrays_that_fit(memory_bytes, kept):
    arrays = [np.arange(10.0) for _ in range(4)]
    references, store = list(map(weakref.ref, arrays)), store_with(arrays, memory_bytes)
    arrays.clear()
    assert [reference() is not None for reference in references] == [index < kept for index in range(4)]
    assert store.joined(lambda array: array).tolist() == 4 * list(range(10))


def test_a_spilled_array_comes_back_as_a_copy_of_its_own():
    store = store_with([np.arange(3)], 0)
    next(iter(store))[:] = 9
    assert next(iter(store)).tolist() == [0, 1, 2]


def test_only_the_part_that_is_asked_for_is_read_back(monkeypatch):
    store, sizes, from_buffer = store_with([Pair(np.ones(3), np.ones((5, 3)))], 0), [], np.frombuffer
    monkeypatch.setattr(np, "frombuffer", lambda pages, dtype: sizes.append(len(pages)) or from_buffer(pages, dtype))
    assert store.joined(lambda batch: batch.left).tolist() == [1, 1, 1] and sizes == [24]


def test_a_constant_takes_no_room_when_it_is_taken_stored_or_joined():
    constant = np.broadcast_to([[1.5], [2.5]], (2, 10**6))
    parts = [take(constant, pick) for pick in (np.arange(10**6) < 500, np.array([7, 7]), slice(0), slice(9))]
    whole = store_with(parts, 0).joined(lambda array: array)
    assert whole.strides[-1] == 0 and whole.tolist() == [[1.5] * 511, [2.5] * 511]


def test_a_spill_file_is_made_only_when_needed_and_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    store_with([Pair(np.ones(10), b"ab")], 82)
    store_with([Pair(np.empty((3, 0)), b""), np.broadcast_to(1.0, 9)], 0)
    with pytest.raises(EdcliError, match="TMPDIR") as caught:
        store_with([Pair(np.ones(10), b"ab")], 81)
    assert caught.value.exit_code == 3
    (tmp_path / "scratch").mkdir()
    store = store_with([b"ab"], 0)
    assert list((tmp_path / "scratch").iterdir()) == [] and list(store) == [b"ab"]
