"""The stored coordinates of a sparse tensor, which own the kernel maps that start from them."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pointsparse import kernels
from pointsparse.kernels import Array, Rows
from pointsparse.nn.kernel_map import KernelMap
from pointsparse.nn.window import Window

UNION_PIECE = 4096


class Pattern:
    """Coordinates in `shape`, as row-major int64 `keys` or as compressed `rows`. It never changes.

    A *canonical* pattern is sorted and has no repeats. Operations take and return canonical ones;
    others come from constructors, which keep entries as given, or are about to be merged.
    """

    def __init__(self, entries: Array | Rows, shape: Sequence[int], canonical: bool = True) -> None:
        self._entries = entries  # either form gives the other on demand
        self.shape = keyable(shape)
        self.canonical = canonical
        self._permutations: dict[tuple[int, ...], tuple[Pattern, Array]] = {}
        self._submanifold_maps: dict[Window, KernelMap] = {}
        self._steps: dict[tuple[Window, bool], tuple[Pattern, KernelMap]] = {}

    @classmethod
    def listing(cls, coordinates: Sequence[Array] | Array, shape: Sequence[int]) -> "Pattern":
        """The pattern of `[dims, nnz]` coordinates that lie in `shape`, in the order given."""
        keys = kernels.to_keys(coordinates, keyable(shape))
        return cls(keys, shape, canonical=bool((keys[1:] > keys[:-1]).all()))

    @classmethod
    def full(cls, shape: Sequence[int], like: Array) -> "Pattern":
        """Every position, on the device of `like`."""
        return cls(kernels.arange(math.prod(shape), like), shape)

    def to(self, device: str) -> "Pattern":
        keys = kernels.move(self.keys, device)
        return self if keys is self.keys else Pattern(keys, self.shape, self.canonical)

    def __len__(self) -> int:
        return len(self._entries.columns if isinstance(self._entries, Rows) else self._entries)

    def equals(self, other: "Pattern") -> bool:
        return self.shape == other.shape and bool(
            np.array_equal(self.keys, kernels.beside(other.keys, self.keys))
        )

    @cached_property
    def keys(self) -> Array:
        if not isinstance(self._entries, Rows):
            return self._entries
        keys = kernels.run_numbers(self._entries.pointers, len(self))
        keys *= self.shape[-1]
        keys += self._entries.columns
        return keys

    @cached_property
    def coordinates(self) -> Array:
        """int64 `[dims, nnz]`."""
        return kernels.to_coordinates(self.keys, self.shape)

    @cached_property
    def rows(self) -> Rows:
        """The last dim as columns, and all the others as one dim of rows, empty ones included."""
        if isinstance(self._entries, Rows):
            return self._entries
        width, row = self.shape[-1], self.keys // self.shape[-1]
        columns = (self.keys - row * width).astype(kernels.column_dtype(width))
        return Rows(kernels.run_bounds(row, math.prod(self.shape[:-1])), columns)

    @cached_property
    def block_rows(self) -> Rows:
        """`rows` of the block-diagonal matrix that a batch of matrices makes."""
        *batch, height, width = self.shape
        if not batch:
            return self.rows
        columns = self.keys // (height * width) * width + self.rows.columns
        dtype = kernels.column_dtype(math.prod(batch) * width)
        return Rows(self.rows.pointers, columns.astype(dtype))

    @cached_property
    def row_bounds(self) -> Array:
        """Where each row starts and the last ends. Unlike `rows`, it may skip empty ones."""
        if isinstance(self._entries, Rows):
            return self._entries.pointers
        return np.flatnonzero(np.diff(self.keys // self.shape[-1], prepend=-1, append=-2))

    @cached_property
    def groups(self) -> tuple["Pattern", Array, Array]:
        """The canonical pattern, whose entry g merges `order[bounds[g]:bounds[g + 1]]` of these."""
        keys, order, bounds = kernels.group_keys(self.keys)
        return Pattern(keys, self.shape), order, bounds

    def permuted(self, perm: Sequence[int]) -> tuple["Pattern", Array]:
        """The pattern with its dims in the order `perm`, and the entry that each of its own was."""
        if (perm := tuple(perm)) not in self._permutations:
            shape = [self.shape[axis] for axis in perm]
            listed = Pattern.listing([self.coordinates[axis] for axis in perm], shape)
            order, keys = kernels.sort_keys(listed.keys)
            self._permutations[perm] = Pattern(keys, shape), order
        return self._permutations[perm]

    def transposed(self) -> tuple["Pattern", Array]:
        """`permuted`, for the last two dims."""
        dims = len(self.shape)
        return self.permuted([*range(dims - 2), dims - 1, dims - 2])

    def union(self, other: "Pattern", by_rows: bool) -> tuple["Pattern", Array]:
        """The union, and the origin of each of its entries, for `kernels.expand`."""
        if by_rows:
            rows, origin = kernels.unite(self.rows, other.rows)
            return Pattern(rows, self.shape), origin
        # Keys are cut into pieces at common values, which then merge like rows.
        cuts = max(self.keys, other.keys, key=len)[::UNION_PIECE][1:]
        left, right = (
            Rows(np.append(0, np.append(np.searchsorted(keys, cuts), len(keys))), keys)
            for keys in (self.keys, other.keys)
        )
        pieces, origin = kernels.unite(left, right)
        return Pattern(pieces.columns, self.shape), origin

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

    def step_back(self, window: Window, start: "Pattern") -> KernelMap:
        """The map to these sites from `start`, which lies on the output grid of `window`."""
        reached, kernel_map = self._steps.get((window, False), (None, None))
        if kernel_map is None or reached is not start:
            kernel_map = KernelMap.between(self.keys, start.keys, window)
        return kernel_map.transposed


def keyable(shape: Sequence[int]) -> tuple[int, ...]:
    """`shape`, if each of its positions has a 64-bit key."""
    if math.prod(shape) >= 2**63:
        raise ValueError(f"the sparse dims {list(shape)} span 2**63 positions or more; split them")
    return tuple(shape)
