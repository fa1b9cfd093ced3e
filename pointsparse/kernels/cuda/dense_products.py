"""Products between compressed rows and dense matrices."""

import cupy
import numpy as np

from pointsparse.kernels.arrays import Array, Rows
from pointsparse.kernels.cuda.groups import team_span
from pointsparse.kernels.cuda.intrinsics import like, team_sum, thread
from pointsparse.kernels.cuda.keys import run_numbers
from pointsparse.kernels.cuda.launch import WARP, Int64s, Reals, empty, kernel, team_size


def sparse_times_dense(rows: Rows, values: Array, dense: Array) -> Array:
    result = empty((len(rows.pointers) - 1, dense.shape[1]), values.dtype)
    width = dense.shape[1]
    # A warp's worth of columns already reads whole lines, and needs no team.
    lanes = team_size(len(values), len(result)) if width < WARP else 1
    _combine_rows.over(result.size * lanes, values, *widened(rows), dense, width, lanes, result)
    return result


def sampled_products(rows: Rows, left: Array, right: Array) -> Array:
    result, depth = empty(rows.columns.shape, left.dtype), left.shape[1]
    lanes, numbers = team_size(depth, 1), run_numbers(rows.pointers, len(result))
    _dot_rows.over(
        len(result) * lanes, left, right, numbers, widened(rows).columns, depth, lanes, result
    )
    return result


def transpose_matrices(matrices: Array) -> Array:
    transposed: Array = cupy.ascontiguousarray(matrices.mT)
    return transposed


def widened(rows: Rows) -> Rows:
    """With int64 columns, so that one kernel serves every width."""
    return Rows(rows.pointers, rows.columns.astype(np.int64, copy=False))


@kernel()
def _combine_rows(
    count: int,
    values: Reals,
    pointers: Int64s,
    columns: Int64s,
    dense: Reals,
    width: int,
    lanes: int,
    result: Reals,
) -> None:
    first, stop, column = team_span(count, pointers, width, lanes)
    total = like(values, 0)
    for entry in range(first, stop, lanes):
        total += values[entry] * dense[columns[entry] * width + column]
    total = team_sum(total, lanes)
    if thread() < count and thread() % lanes == 0:
        result[thread() // lanes] = total


@kernel()
def _dot_rows(
    count: int,
    left: Reals,
    right: Reals,
    rows: Int64s,
    columns: Int64s,
    depth: int,
    lanes: int,
    result: Reals,
) -> None:
    entry, lane = divmod(thread(), lanes)
    total = like(left, 0)
    for k in range(lane, depth if thread() < count else 0, lanes):
        total += left[rows[entry] * depth + k] * right[columns[entry] * depth + k]
    total = team_sum(total, lanes)
    if thread() < count and lane == 0:
        result[entry] = total
