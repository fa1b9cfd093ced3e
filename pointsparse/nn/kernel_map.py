"""The one convolution: `y[o] += x[i] @ w[k]` over a kernel map of `(i, o, k)`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic, TypeVar

import numpy as np

from pointsparse import kernels
from pointsparse.core.tensor import Tensor, float_arrays, record, require_one_device
from pointsparse.kernels import Array
from pointsparse.nn.window import Window

T = TypeVar("T")
Packer = Callable[[Array, Array | None, str], kernels.Filters]
KeptFilters = Callable[
    [Packer], kernels.Filters
]  # a layer's weights, as that function arranges them

MAX_ROWS = 2**31 - 1

_operations: ContextVar[list[int] | None] = ContextVar("operations", default=None)


@contextmanager
def counting_operations() -> Iterator[list[int]]:
    """Lists the multiplications and additions of each convolution that this thread runs."""
    counts: list[int] = []
    token = _operations.set(counts)
    try:
        yield counts
    finally:
        _operations.reset(token)


class KernelMap:
    """`table[k, o]` is the input row that tap `k` of output row `o` reads, or -1."""

    def __init__(self, table: Array, inputs: int, symmetric: bool = False) -> None:
        self.table = table
        self.inputs = inputs
        self.symmetric = symmetric  # its transpose is itself with the taps reversed

    @classmethod
    def between(cls, in_keys: Array, out_keys: Array, window: Window) -> "KernelMap":
        """The map of `window` between two sorted sets of row-major keys."""
        if max(len(in_keys), len(out_keys)) > MAX_ROWS:
            raise ValueError(f"a convolution takes at most {MAX_ROWS} sites; split the batch")
        table = kernels.find_neighbours(in_keys, out_keys, window.geometry())
        return cls(table, len(in_keys), symmetric=in_keys is out_keys and window.is_symmetric)

    @cached_property
    def pairs(self) -> kernels.Pairs:
        return kernels.group_pairs(self.table)

    @cached_property
    def transposed(self) -> "KernelMap":
        return KernelMap(kernels.transpose_table(self.table, self.inputs), self.table.shape[1])

    @property
    def reversed_pairs(self) -> kernels.Pairs:
        return self.transposed.pairs

    def input_gradient(self, gradient: Array, weight: Array, precision: str = "float32") -> Array:
        """A forward pass on the transposed map, with `weight [K, Cin, Cout]` transposed too."""
        taps, pairs = (
            (weight[::-1], self.pairs) if self.symmetric else (weight, self.reversed_pairs)
        )
        return kernels.convolve(gradient, kernels.pack_filters(taps.mT, None, precision), pairs)


@lru_cache(maxsize=32)
def grid_map(batch: int, window: Window, transposed: bool, device: str) -> KernelMap:
    """A dense grid is a sparse one with every site present, so its map depends on shapes alone."""
    if transposed:
        return grid_map(batch, window, False, device).transposed
    in_keys = out_keys = kernels.move(np.arange(batch * math.prod(window.in_shape)), device)
    if window.in_shape != window.out_shape:
        out_keys = kernels.arange(batch * math.prod(window.out_shape), in_keys)
    return KernelMap.between(in_keys, out_keys, window)


@dataclass(frozen=True)
class Connection(Generic[T]):
    """All of a convolution but its weights. `wrap` gives its output rows their sites or shape."""

    rows: Tensor  # [inputs, Cin]
    kernel_map: KernelMap
    wrap: Callable[[Tensor], T]

    def convolve(self, weight: Tensor, bias: Tensor | None) -> T:
        """With `weight [..., Cin, Cout]`."""
        x, kernel_map = self.rows, self.kernel_map
        channels, out_channels = weight.shape[-2:]
        self.require_channels(weight)
        if bias is not None and bias.shape != (out_channels,):
            raise ValueError(f"the bias has shape {bias.shape}; the weight needs ({out_channels},)")
        if not channels or not out_channels:
            raise ValueError(f"the weight, of shape {weight.shape}, has no channels")
        rows, taps = float_arrays(x, weight)
        require_one_device(x, bias)
        taps, weight_shape = taps.reshape(-1, channels, out_channels), weight.shape
        precision = weight.precision
        wanted = [t is not None and not t.stop_gradient for t in (x, weight, bias)]

        def backward(gradient: Array) -> list[Array | None]:
            gradients: list[Array | None] = [None, None, None]
            if wanted[0]:
                gradients[0] = kernel_map.input_gradient(gradient, taps, precision)
            if wanted[1]:
                sums = kernels.weight_gradient(
                    rows, gradient, kernel_map.pairs, len(taps), precision
                )
                gradients[1] = sums.reshape(weight_shape)
            if wanted[2]:
                gradients[2] = kernels.channel_sums(gradient)
            return gradients

        filters = kernels.pack_filters(taps, None if bias is None else bias.array, precision)
        y = kernels.convolve(rows, filters, kernel_map.pairs)
        return self._finish(record(y, [x, weight, bias], backward))

    def require_channels(self, weight: Tensor) -> None:
        if (given := self.rows.shape[-1]) != weight.shape[-2]:
            raise ValueError(f"the input has {given} channels; the weight takes {weight.shape[-2]}")

    def infer(self, packed: KeptFilters, channels: int, relu: bool) -> T:
        """To `channels` outputs with no gradient, by weights that the caller keeps packed."""
        return self._finish(Tensor(self._infer(packed, channels, relu)))

    def _infer(self, packed: KeptFilters, channels: int, relu: bool) -> Array:
        filters = packed(kernels.pack_filters)
        return kernels.convolve(self.rows.array, filters, self.kernel_map.pairs, relu)

    def _finish(self, y: Tensor) -> T:
        if (counts := _operations.get()) is not None:
            pairs = int((self.kernel_map.table >= 0).sum())
            counts.append(2 * pairs * self.rows.shape[1] * y.shape[1])
        return self.wrap(y)
