"""Recycled output buffers.

The system allocator returns large blocks to the kernel, and faulting their pages in again costs
as much as a narrow convolution. A buffer comes back here when its last view is dropped.
"""

import math
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from pointsparse.kernels.arrays import Array

CACHE_LINE = 64
SMALLEST, LARGEST = 1 << 16, 1 << 28  # bytes; other sizes are not kept
SIZES_PER_DOUBLING = 4
SLACK = 1 << 26  # idle bytes that may stay while the pool grows

_idle: defaultdict[int, deque[memoryview]] = defaultdict(deque)
_in_use: dict[int, tuple[object, int, memoryview]] = {}


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """An uninitialised C-order array."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.empty(shape, dtype)
    size_class, buffer = _take(math.ceil(math.log2(size) * SIZES_PER_DOUBLING))
    owner = np.frombuffer(buffer, dtype, count)  # the base of every later view
    watch = weakref.ref(owner, _give_back)
    _in_use[id(watch)] = watch, size_class, buffer
    return owner.reshape(shape)


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Array:
    array = empty(shape, dtype)
    array.fill(0)
    return array


def _give_back(watch: object) -> None:
    _, size_class, buffer = _in_use.pop(id(watch))
    _idle[size_class].append(buffer)


def _take(wanted: int) -> tuple[int, memoryview]:
    """The smallest idle buffer of up to twice the wanted size, or else a new one."""
    for size_class in range(wanted, wanted + SIZES_PER_DOUBLING + 1):
        if idle := _idle[size_class]:
            with suppress(IndexError):  # another thread may have been quicker
                return size_class, idle.pop()
    _release(_bytes(wanted))
    raw = np.empty(_bytes(wanted) + 2 * CACHE_LINE, np.uint8)
    return wanted, raw[-raw.ctypes.data % CACHE_LINE :].data


def _release(size: int) -> None:
    """Free `size` bytes of idle buffers, so that the pool stays near the most ever in use."""
    shelves = sorted(_idle.copy().items(), reverse=True)
    size = min(size, sum(_bytes(size_class) * len(idle) for size_class, idle in shelves) - SLACK)
    for _, idle in shelves:
        with suppress(IndexError):
            while size > 0:
                size -= len(idle.popleft())


def _bytes(size_class: int) -> int:
    return math.ceil(2 ** (size_class / SIZES_PER_DOUBLING))
