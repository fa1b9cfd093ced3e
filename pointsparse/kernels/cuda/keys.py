"""Row-major int64 keys: from coordinates and back, and sorting them."""

from collections.abc import Sequence

import cupy
import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cuda.intrinsics import thread
from pointsparse.kernels.cuda.launch import Bytes, Int64s, constant, empty, kernel


def to_keys(coordinates: Sequence[Array] | Array, shape: Sequence[int]) -> Array:
    keys = coordinates[0].astype(np.int64, order="C")
    for axis in range(1, len(shape)):
        keys *= shape[axis]
        keys += coordinates[axis]
    return keys


def to_coordinates(keys: Array, shape: Sequence[int]) -> Array:
    coordinates = empty((len(shape), len(keys)), np.int64)
    _split_keys.over(len(keys), keys, constant(np.array(shape, np.int64)), len(shape), coordinates)
    return coordinates


def sort_keys(keys: Array) -> tuple[Array, Array]:
    order = cupy.argsort(keys, kind="stable")
    return order, keys[order]


def group_keys(keys: Array) -> tuple[Array, Array, Array]:
    order, ascending = sort_keys(keys)
    edges = empty((len(keys) + 1,), np.uint8)
    _mark_edges.over(len(edges), ascending, edges)
    bounds = cupy.flatnonzero(edges)
    return ascending[bounds[:-1]], order, bounds


def distinct_keys(keys: Array) -> Array:
    keys.sort()
    edges = empty((len(keys) + 1,), np.uint8)
    _mark_edges.over(len(edges), keys, edges)
    distinct: Array = keys[cupy.flatnonzero(edges[:-1])]
    return distinct


def run_numbers(bounds: Array, count: int) -> Array:
    numbers: Array = cupy.searchsorted(bounds[1:], cupy.arange(count), side="right")
    return numbers


def run_bounds(numbers: Array, runs: int) -> Array:
    bounds: Array = cupy.searchsorted(numbers, cupy.arange(runs + 1))
    return bounds


@kernel()
def _split_keys(count: int, keys: Int64s, shape: Int64s, dims: int, coordinates: Int64s) -> None:
    i = thread()
    if i < count:
        rest = keys[i]
        for axis in range(dims - 1, 0, -1):
            rest, coordinates[axis * count + i] = divmod(rest, shape[axis])
        coordinates[i] = rest


@kernel()
def _mark_edges(count: int, ascending: Int64s, edges: Bytes) -> None:
    """Where each run of equal keys starts, and where the last one ends."""
    i = thread()
    if i < count:
        edges[i] = i == 0 or i == count - 1 or ascending[i] != ascending[i - 1]
