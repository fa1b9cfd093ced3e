"""The union of two sorted patterns.

Merging is a chain of unpredictable comparisons, so it is done once, without branches, and leaves
an `origin` byte for each entry of the union. Values then follow those bytes.
"""

import itertools

import numpy as np
from numba import prange

from pointsparse.kernels.arrays import LEFT, RIGHT, Array, Rows
from pointsparse.kernels.cpu.jit import get_num_threads, parallel
from pointsparse.kernels.cpu.memory import empty

PIECE = 1 << 14


def unite(left: Rows, right: Rows) -> tuple[Rows, Array]:
    """The row-by-row union, and for each of its entries the sides that hold it."""
    most = left.pointers + right.pointers
    cuts = np.searchsorted(most, np.linspace(0, most[-1], get_num_threads() + 1))
    cuts[-1] = len(most) - 1
    origin, columns = (empty((int(most[-1]),), t) for t in (np.uint8, left.columns.dtype))
    pointers = empty(most.shape, np.int64)
    pointers[0] = 0
    _merge(*left, *right, cuts, pointers, columns, origin)
    end = 0
    for first, last in itertools.pairwise(np.unique(cuts)):  # each thread left room to spare
        start, stop = most[first], pointers[last]
        if start > end:
            for array in columns, origin:
                array[end : end + stop - start] = array[start:stop]
            pointers[first + 1 : last + 1] -= start - end
        end += stop - start
    return Rows(pointers, columns[:end]), origin[:end]


def expand(values: Array, origin: Array, side: int) -> Array:
    """One side's `[nnz, ...]` values at their places in the union, and zeros elsewhere."""
    result = empty((len(origin), *values.shape[1:]), values.dtype)
    if values.ndim > 1 or not len(values):
        result[...] = 0
        result[origin & side != 0] = values
        return result
    starts = np.zeros(-(-len(origin) // PIECE) + 1, np.int64)
    _count_side(origin, side, starts)
    bits = f"u{values.itemsize}"
    masks = np.where(np.arange(4) & side, -1, 0).astype(bits)  # by origin; all ones if present
    _expand(values.view(bits), origin, masks, np.cumsum(starts), result.view(bits))
    return result


@parallel
def _merge(
    left_pointers: Array,
    left: Array,
    right_pointers: Array,
    right: Array,
    cuts: Array,
    pointers: Array,
    columns: Array,
    origin: Array,
) -> None:
    one = np.uint64(1)  # unsigned indices skip Numba's test for negative ones
    for part in prange(len(cuts) - 1):
        i, j = np.uint64(left_pointers[cuts[part]]), np.uint64(right_pointers[cuts[part]])
        slot = i + j
        for row in range(cuts[part], cuts[part + 1]):
            i_stop, j_stop = np.uint64(left_pointers[row + 1]), np.uint64(right_pointers[row + 1])
            while (i < i_stop) & (j < j_stop):
                a, b = left[i], right[j]
                from_left, from_right = np.uint64(a <= b), np.uint64(b <= a)
                columns[slot], origin[slot] = min(a, b), from_left | from_right << one
                i, j, slot = i + from_left, j + from_right, slot + one
            while i < i_stop:
                columns[slot], origin[slot] = left[i], LEFT
                i, slot = i + one, slot + one
            while j < j_stop:
                columns[slot], origin[slot] = right[j], RIGHT
                j, slot = j + one, slot + one
            pointers[row + 1] = slot


@parallel
def _count_side(origin: Array, side: int, starts: Array) -> None:
    for piece in prange(len(starts) - 1):
        marks = origin[piece * PIECE : (piece + 1) * PIECE]
        count = 0
        for i in range(len(marks)):
            count += marks[i] & side != 0
        starts[piece + 1] = count


@parallel
def _expand(values: Array, origin: Array, masks: Array, starts: Array, result: Array) -> None:
    """LLVM would turn a test of the origin into a branch. It cannot see through a table."""
    last = np.uint64(len(values) - 1)
    for piece in prange(len(starts) - 1):
        marks = origin[piece * PIECE : (piece + 1) * PIECE]
        out = result[piece * PIECE : (piece + 1) * PIECE]
        source = np.uint64(starts[piece])
        for i in range(len(marks)):
            mask = masks[marks[i]]
            out[i] = values[min(source, last)] & mask
            source += mask & np.uint64(1)
