"""Sorting 64-bit keys and adding up the rows that share one."""

import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.jit import serial
from pointsparse.kernels.cpu.memory import empty


def group_keys(keys: Array) -> tuple[Array, Array, Array]:
    """The distinct keys in ascending order, a stable sorting `order`, and `bounds` into it."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits < 64:
        # NumPy sorts plain integers with SIMD, many times faster than it sorts indices.
        packed = keys << bits | np.arange(len(keys))
        packed.sort()
        order, ascending = packed & ((1 << bits) - 1), packed >> bits
    else:
        order = np.argsort(keys, kind="stable")
        ascending = keys[order]
    starts = np.flatnonzero(np.diff(ascending, prepend=-1))
    return ascending[starts], order, np.append(starts, len(keys))


def sum_groups(rows: Array, order: Array, bounds: Array, most: int | None = None) -> Array:
    """`[groups, C]`: the sum of each group's rows, or of its first `most`."""
    sums = empty((len(bounds) - 1, rows.shape[1]), rows.dtype)
    _sum_groups(np.ascontiguousarray(rows), order, bounds, most or len(order), sums)
    return sums


@serial
def _sum_groups(rows: Array, order: Array, bounds: Array, most: int, sums: Array) -> None:
    for group in range(len(sums)):
        for channel in range(rows.shape[1]):
            sums[group, channel] = 0
        for slot in range(bounds[group], min(bounds[group + 1], bounds[group] + most)):
            for channel in range(rows.shape[1]):
                sums[group, channel] += rows[order[slot], channel]
