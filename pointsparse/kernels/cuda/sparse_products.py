"""Sparse times sparse: list every product, sort them, and add up those that meet."""

import cupy
import numpy as np

from pointsparse.kernels.arrays import Array, Rows
from pointsparse.kernels.cuda.dense_products import widened
from pointsparse.kernels.cuda.groups import sum_groups
from pointsparse.kernels.cuda.intrinsics import first_not_below, thread
from pointsparse.kernels.cuda.keys import group_keys, run_bounds, run_numbers
from pointsparse.kernels.cuda.launch import Int64s, Reals, empty, kernel


def sparse_times_sparse(
    left: Rows, left_values: Array, right: Rows, right_values: Array, width: int
) -> tuple[Rows, Array]:
    inner = widened(left).columns
    starts = cupy.zeros(len(inner) + 1, np.int64)
    starts[1:] = cupy.cumsum(right.pointers[inner + 1] - right.pointers[inner])
    a = run_numbers(starts, int(starts[-1]))
    b = right.pointers[inner[a]] + cupy.arange(len(a)) - starts[a]
    rows = run_numbers(left.pointers, len(inner))[a]
    keys, order, bounds = group_keys(rows * width + right.columns[b])
    values = sum_groups((left_values[a] * right_values[b])[:, None], order, bounds).ravel()
    pointers = run_bounds(keys // max(width, 1), len(left.pointers) - 1)
    return Rows(pointers, (keys % max(width, 1)).astype(right.columns.dtype)), values


def left_gradient(
    left: Rows, right: Rows, right_values: Array, product: Rows, gradient: Array, width: int
) -> Array:
    result = empty(left.columns.shape, gradient.dtype)
    entries = run_numbers(left.pointers, len(result)), widened(left).columns
    operands = (right_values, *widened(right), gradient, *widened(product))
    _left_gradient.over(len(result), *entries, *operands, result)
    return result


@kernel(doubles=True)
def _left_gradient(
    count: int,
    a_rows: Int64s,
    a_columns: Int64s,
    b_values: Reals,
    b_pointers: Int64s,
    b_columns: Int64s,
    gradient: Reals,
    pointers: Int64s,
    columns: Int64s,
    result: Reals,
) -> None:
    a = thread()
    if a < count:
        entry, stop, total = pointers[a_rows[a]], pointers[a_rows[a] + 1], 0.0
        for b in range(b_pointers[a_columns[a]], b_pointers[a_columns[a] + 1]):
            entry = first_not_below(columns, entry, stop, b_columns[b])
            total += gradient[entry] * b_values[b]
        result[a] = total
