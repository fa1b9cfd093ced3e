"""Kernel maps from sorted keys. A key is a site's row-major position in `(batch, z, y, x)`.

`geometry` is int64 `[6, 3]`, each row in (z, y, x) order: the shape of the grid that the window
reads, the shape of the grid that it writes, then kernel, stride, padding before, and dilation.
"""

import numpy as np
from numba import prange

from pointsparse.kernels.arrays import Array, most_reached
from pointsparse.kernels.cpu.jit import parallel, serial
from pointsparse.kernels.cpu.keys import distinct_keys
from pointsparse.kernels.cpu.memory import empty

RUN = 512  # outputs that share one binary search per kernel row


def find_neighbours(in_keys: Array, out_keys: Array, geometry: Array) -> Array:
    """int32 `[K, outputs]`: the input row that each tap of each output reads, or -1."""
    table = empty((int(geometry[2].prod()), len(out_keys)), np.int32)
    _find_neighbours(in_keys, out_keys, geometry, table)
    return table


def reach(keys: Array, geometry: Array, transposed: bool = False) -> tuple[Array, Array]:
    """The outputs whose window holds each key in turn, and for each the row of that key.

    If `transposed`, the keys are outputs, and the inputs that they read are listed.
    """
    found, counts = _reach(keys, geometry, transposed)
    return found, np.repeat(np.arange(len(keys)), counts)


def reached_keys(keys: Array, geometry: Array, transposed: bool = False) -> Array:
    """What `reach` lists, ascending and once each."""
    return distinct_keys(_reach(keys, geometry, transposed)[0])


def _reach(keys: Array, geometry: Array, transposed: bool) -> tuple[Array, Array]:
    found = empty((len(keys) * most_reached(geometry, transposed),), np.int64)
    counts = empty(keys.shape, np.int64)
    return found[: _list_reached(keys, geometry, transposed, found, counts)], counts


def transpose_table(table: Array, inputs: int) -> Array:
    """int32 `[K, inputs]`: the output that reads each input through each tap, or -1."""
    transposed = empty((len(table), inputs), np.int32)
    _transpose_table(table, transposed)
    return transposed


@parallel
def _find_neighbours(in_keys: Array, out_keys: Array, geometry: Array, table: Array) -> None:
    for run in prange(-(-len(out_keys) // RUN)):
        _search_run(in_keys, out_keys, geometry, table, run * RUN)


@serial
def _search_run(in_keys: Array, out_keys: Array, geometry: Array, table: Array, first: int) -> None:
    """Both key lists are sorted, so each kernel row needs one cursor that only moves forward."""
    depth, height, width = geometry[0, 0], geometry[0, 1], geometry[0, 2]
    kernel, stride, before, dilation = geometry[2], geometry[3], geometry[4], geometry[5]
    count = min(RUN, len(out_keys) - first)
    corners = np.empty((count, 4), np.int64)
    for site in range(count):
        rest = out_keys[first + site]
        for axis in range(2, -1, -1):
            rest, cell = divmod(rest, geometry[1, axis])
            corners[site, axis + 1] = cell * stride[axis] - before[axis]
        corners[site, 0] = rest
    for tap in range(len(table)):
        table[tap, first : first + count] = -1
    span = (kernel[2] - 1) * dilation[2] + 1
    tap_at = np.full(span, -1, np.int64)
    for tap in range(kernel[2]):
        tap_at[tap * dilation[2]] = tap
    for row in range(kernel[0] * kernel[1]):
        dz, dy = row // kernel[1] * dilation[0], row % kernel[1] * dilation[1]
        first_tap, cursor = row * kernel[2], -1
        for site in range(count):
            z, y, x = corners[site, 1] + dz, corners[site, 2] + dy, corners[site, 3]
            if not (0 <= z < depth and 0 <= y < height):
                continue
            line = ((corners[site, 0] * depth + z) * height + y) * width
            low, high = line + min(max(x, 0), width), line + min(x + span, width)
            if cursor < 0:
                cursor = _first_not_below(in_keys, low)
            while cursor < len(in_keys) and in_keys[cursor] < low:
                cursor += 1
            hit = cursor
            while hit < len(in_keys) and in_keys[hit] < high:
                tap = tap_at[in_keys[hit] - line - x]
                if tap >= 0:
                    table[first_tap + tap, first + site] = hit
                hit += 1


@serial
def _first_not_below(keys: Array, key: int) -> int:
    """`np.searchsorted`, which takes Numba seconds to compile."""
    low, high = 0, len(keys)
    while low < high:
        middle = (low + high) // 2
        if keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low


@serial
def _list_reached(
    keys: Array, geometry: Array, transposed: bool, found: Array, counts: Array
) -> int:
    source, target = (geometry[1], geometry[0]) if transposed else (geometry[0], geometry[1])
    kernel, stride, before, dilation = geometry[2], geometry[3], geometry[4], geometry[5]
    cells = np.empty((3, max(kernel[0], kernel[1], kernel[2])), np.int64)
    hits = np.empty(3, np.int64)
    count = 0
    for row, key in enumerate(keys):
        for axis in range(2, -1, -1):
            key, cell = divmod(key, source[axis])
            hits[axis] = 0
            for tap in range(kernel[axis]):
                shift = tap * dilation[axis] - before[axis]
                if transposed:
                    reached, miss = cell * stride[axis] + shift, 0
                else:
                    reached, miss = divmod(cell - shift, stride[axis])
                cells[axis, hits[axis]] = reached
                hits[axis] += (miss == 0) & (reached >= 0) & (reached < target[axis])
        counts[row] = hits[0] * hits[1] * hits[2]
        for z in range(hits[0]):
            for y in range(hits[1]):
                line = ((key * target[0] + cells[0, z]) * target[1] + cells[1, y]) * target[2]
                for x in range(hits[2]):
                    found[count] = line + cells[2, x]
                    count += 1
    return count


@parallel
def _transpose_table(table: Array, transposed: Array) -> None:
    for tap in prange(len(table)):
        for row in range(transposed.shape[1]):
            transposed[tap, row] = -1
        for row in range(table.shape[1]):
            if table[tap, row] >= 0:
                transposed[tap, table[tap, row]] = row
