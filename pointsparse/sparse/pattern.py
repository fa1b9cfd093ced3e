"""The stored coordinates of a sparse tensor, which own the kernel maps that start from them."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pointsparse import kernels
from pointsparse.kernels import Array
from pointsparse.nn.kernel_map import KernelMap
from pointsparse.nn.window import Window


class Pattern:
    """Coordinates in `shape`, as row-major int64 `keys`. It never changes.

    A *canonical* pattern is sorted and has no repeats. Operations take and return canonical ones;
    only constructors, which keep entries as given, make others.
    """

    def __init__(self, keys: Array, shape: Sequence[int], canonical: bool = True) -> None:
        self.keys = keys
        self.shape = keyable(shape)
        self.canonical = canonical
        self._submanifold_maps: dict[Window, KernelMap] = {}
        self._steps: dict[tuple[Window, bool], tuple[Pattern, KernelMap]] = {}

    @classmethod
    def listing(cls, coordinates: Sequence[Array] | Array, shape: Sequence[int]) -> "Pattern":
        """The pattern of `[dims, nnz]` coordinates that lie in `shape`, in the order given."""
        keys = np.zeros(len(coordinates[0]), np.int64)
        for along, size in zip(coordinates, keyable(shape), strict=True):
            keys *= size
            keys += along
        return cls(keys, shape, canonical=bool((keys[1:] > keys[:-1]).all()))

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def coordinates(self) -> Array:
        """int64 `[dims, nnz]`."""
        return np.array(np.unravel_index(self.keys, self.shape))

    @cached_property
    def groups(self) -> tuple["Pattern", Array, Array]:
        """The canonical pattern, whose entry g merges `order[bounds[g]:bounds[g + 1]]` of these."""
        keys, order, bounds = kernels.group_keys(self.keys)
        return Pattern(keys, self.shape), order, bounds

    def submanifold(self, window: Window) -> KernelMap:
        """The map from these sites, `(batch, *spatial)`, to themselves."""
        if window not in self._submanifold_maps:
            self._submanifold_maps[window] = KernelMap.between(self.keys, self.keys, window)
        return self._submanifold_maps[window]

    def step(self, window: Window, transposed: bool = False) -> tuple["Pattern", KernelMap]:
        """Every site that `window` reaches from these, and the map to them."""
        if (window, transposed) not in self._steps:
            shape = keyable((self.shape[0], *(window.in_shape if transposed else window.out_shape)))
            keys = kernels.reached_keys(self.keys, window.geometry(), transposed)
            if transposed:
                kernel_map = KernelMap.between(keys, self.keys, window).transposed
            else:
                kernel_map = KernelMap.between(self.keys, keys, window)
            self._steps[window, transposed] = Pattern(keys, shape), kernel_map
        return self._steps[window, transposed]


def keyable(shape: Sequence[int]) -> tuple[int, ...]:
    """`shape`, if each of its positions has a 64-bit key."""
    if math.prod(shape) >= 2**63:
        raise ValueError(f"the sparse dims {list(shape)} span 2**63 positions or more; split them")
    return tuple(shape)
