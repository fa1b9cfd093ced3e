"""The union of two sorted patterns. Each entry finds its place by searching the other side."""

import cupy
import numpy as np

from pointsparse.kernels.arrays import LEFT, RIGHT, Array, Rows
from pointsparse.kernels.cuda.dense_products import widened
from pointsparse.kernels.cuda.intrinsics import first_not_below, thread
from pointsparse.kernels.cuda.keys import run_numbers
from pointsparse.kernels.cuda.launch import Bytes, Int64s, empty, kernel


def unite(left: Rows, right: Rows) -> tuple[Rows, Array]:
    both = (len(left.columns) + len(right.columns),)
    columns, origin = empty(both, np.int64), empty(both, np.uint8)
    sides = {LEFT: widened(left), RIGHT: widened(right)}
    for side, mine in sides.items():
        count, other = len(mine.columns), sides[LEFT + RIGHT - side]
        rows = run_numbers(mine.pointers, count)
        _place.over(count, side, rows, mine.columns, *other, columns, origin)
    kept = cupy.flatnonzero(origin)
    pointers = cupy.searchsorted(kept, left.pointers + right.pointers)
    return Rows(pointers, columns[kept].astype(left.columns.dtype, copy=False)), origin[kept]


def expand(values: Array, origin: Array, side: int) -> Array:
    result: Array = cupy.zeros((len(origin), *values.shape[1:]), values.dtype)
    result[cupy.flatnonzero(origin & side)] = values
    return result


@kernel()
def _place(
    count: int,
    side: int,
    rows: Int64s,
    mine: Int64s,
    pointers: Int64s,
    others: Int64s,
    columns: Int64s,
    origin: Bytes,
) -> None:
    """Of two equal entries the left one comes first and stands for both. The right one gets 0."""
    entry = thread()
    if entry < count:
        column, stop = mine[entry], pointers[rows[entry] + 1]
        before = first_not_below(others, pointers[rows[entry]], stop, column)
        slot, mark = entry + before, side
        if before < stop and others[before] == column:
            slot, mark = (slot, LEFT | RIGHT) if side == LEFT else (slot + 1, 0)
        columns[slot], origin[slot] = column, mark
