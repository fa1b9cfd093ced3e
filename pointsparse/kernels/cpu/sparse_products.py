"""Sparse times sparse, row by row (Gustavson, 1978), with ascending columns and no sort.

A row's products are added into a dense line of sums, and their columns marked in a tree of
bitmaps, 64 to a word. Walking down the tree lists the columns in order.
"""

import numpy as np
from numba import prange

from pointsparse.kernels.arrays import Array, Rows
from pointsparse.kernels.cpu.jit import get_num_threads, lowest_bit, parallel, serial
from pointsparse.kernels.cpu.memory import empty, zeros

ONE, LOW_BITS, WORD_SHIFT = np.uint64(1), np.uint64(63), np.uint64(6)


def sparse_times_sparse(
    left: Rows, left_values: Array, right: Rows, right_values: Array, width: int
) -> tuple[Rows, Array]:
    """The product, `width` columns wide. It stores every entry that a pair of entries reaches."""
    a, b, cuts = _unsigned(left), _unsigned(right), _cuts(left, right)
    pointers = zeros(left.pointers.shape, np.int64)
    _count(*a, *b, cuts, zeros((len(cuts) - 1, width), np.int32), pointers)
    longest = int(pointers.max())
    np.cumsum(pointers, out=pointers)
    product = Rows(pointers, empty((int(pointers[-1]),), right.columns.dtype))
    values = empty(product.columns.shape, left_values.dtype)
    sums = zeros((len(cuts) - 1, width), values.dtype)
    _multiply(*a, left_values, *b, right_values, cuts, sums, longest, *_unsigned(product), values)
    return product, values


def left_gradient(
    left: Rows, right: Rows, right_values: Array, product: Rows, gradient: Array, width: int
) -> Array:
    """`gradient @ right.T` on the entries of `left`, where `gradient` lies on their `product`."""
    cuts, result = _cuts(left, right), empty(left.columns.shape, gradient.dtype)
    lines = empty((len(cuts) - 1, width), gradient.dtype)
    operands = (*_unsigned(left), *_unsigned(right), right_values, *_unsigned(product), gradient)
    _left_gradient(*operands, cuts, lines, result)
    return result


def _unsigned(rows: Rows) -> Rows:
    """Unsigned indices skip Numba's test for negative ones."""
    return Rows(rows.pointers.view(np.uint64), rows.columns.view(f"u{rows.columns.itemsize}"))


def _cuts(left: Rows, right: Rows) -> Array:
    """A run of rows for each thread, with about equally many products, judged from a sample."""
    stride = 1 + len(left.columns) // 65536
    inner = left.columns[::stride].astype(np.int64)
    work = np.cumsum(np.append(0, right.pointers[inner + 1] - right.pointers[inner] + 1))
    entries = stride * np.searchsorted(work, np.linspace(0, work[-1], get_num_threads() + 1))
    cuts = np.minimum(np.searchsorted(left.pointers, entries), len(left.pointers) - 1)
    return cuts.astype(np.uint64)


@parallel
def _count(
    a_pointers: Array,
    a_columns: Array,
    b_pointers: Array,
    b_columns: Array,
    cuts: Array,
    seen: Array,
    counts: Array,
) -> None:
    for part in prange(len(cuts) - 1):
        mine = seen[part]
        for row in range(cuts[part], cuts[part + 1]):
            count, stamp = 0, np.int32(row + ONE)
            for a in range(a_pointers[row], a_pointers[row + ONE]):
                inner = np.uint64(a_columns[a])
                for b in range(b_pointers[inner], b_pointers[inner + ONE]):
                    count += mine[b_columns[b]] != stamp
                    mine[b_columns[b]] = stamp
            counts[row + ONE] = count


@parallel
def _multiply(
    a_pointers: Array,
    a_columns: Array,
    a_values: Array,
    b_pointers: Array,
    b_columns: Array,
    b_values: Array,
    cuts: Array,
    sums: Array,
    longest: int,
    pointers: Array,
    columns: Array,
    values: Array,
) -> None:
    for part in prange(len(cuts) - 1):
        line = sums[part]
        leaves = np.zeros((len(line) >> 6) + 1, np.uint64)
        twigs = np.zeros((len(line) >> 12) + 1, np.uint64)
        trunk = np.zeros((len(line) >> 18) + 1, np.uint64)
        words, found = np.empty(max(longest, len(trunk)), np.uint64), np.empty(longest, np.uint64)
        for row in range(cuts[part], cuts[part + 1]):
            for a in range(a_pointers[row], a_pointers[row + ONE]):
                inner, factor = np.uint64(a_columns[a]), a_values[a]
                for b in range(b_pointers[inner], b_pointers[inner + ONE]):
                    column = np.uint64(b_columns[b])
                    line[column] += factor * b_values[b]
                    _mark(trunk, _mark(twigs, _mark(leaves, column)))
            for word in range(len(trunk)):
                words[word] = word
            count = _descend(trunk, words, np.uint64(len(trunk)), found)
            count = _descend(leaves, words, _descend(twigs, found, count, words), found)
            for i in range(count):
                column, slot = found[i], pointers[row] + i
                columns[slot], values[slot] = column, line[column]
                line[column] = 0


@serial
def _mark(bitmap: Array, bit: np.uint64) -> np.uint64:
    """Set a bit, and return the number of its word."""
    word = bit >> WORD_SHIFT
    bitmap[word] |= ONE << (bit & LOW_BITS)
    return word


@serial
def _descend(bitmap: Array, words: Array, count: np.uint64, bits: Array) -> np.uint64:
    """List and clear the set bits of the first `count` of `words`; return how many there were."""
    listed = np.uint64(0)
    for i in range(count):
        word = words[i]
        rest, bitmap[word] = bitmap[word], 0
        while rest:
            bits[listed] = word << WORD_SHIFT | lowest_bit(rest)
            listed += ONE
            rest &= rest - ONE
    return listed


@parallel
def _left_gradient(
    a_pointers: Array,
    a_columns: Array,
    b_pointers: Array,
    b_columns: Array,
    b_values: Array,
    pointers: Array,
    columns: Array,
    gradient: Array,
    cuts: Array,
    lines: Array,
    result: Array,
) -> None:
    for part in prange(len(cuts) - 1):
        line = lines[part]
        for row in range(cuts[part], cuts[part + 1]):
            for entry in range(pointers[row], pointers[row + ONE]):  # all that the row will read
                line[columns[entry]] = gradient[entry]
            for a in range(a_pointers[row], a_pointers[row + ONE]):
                inner, total = np.uint64(a_columns[a]), 0.0
                for b in range(b_pointers[inner], b_pointers[inner + ONE]):
                    total += line[b_columns[b]] * b_values[b]
                result[a] = total
