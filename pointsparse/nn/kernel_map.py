"""The one convolution: `y[o] += x[i] @ w[k]` over a kernel map of `(i, o, k)`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property

from pointsparse import kernels
from pointsparse.core.tensor import Tensor, float_arrays, record
from pointsparse.kernels import Array
from pointsparse.nn.window import Window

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

    def input_gradient(self, gradient: Array, weight: Array) -> Array:
        """A forward pass on the transposed map, with `weight [K, Cin, Cout]` transposed too."""
        if self.symmetric:
            return kernels.convolve(gradient, weight[::-1].mT, None, self.pairs)
        return kernels.convolve(gradient, weight.mT, None, self.transposed.pairs)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, kernel_map: KernelMap) -> Tensor:
    """Rows `x [inputs, Cin]` and `weight [..., Cin, Cout]` to rows `[outputs, Cout]`."""
    in_channels, out_channels = weight.shape[-2:]
    if x.shape[-1] != in_channels:
        raise ValueError(f"the input has {x.shape[-1]} channels; the weight takes {in_channels}")
    if bias is not None and bias.shape != (out_channels,):
        raise ValueError(f"the bias has shape {bias.shape}; the weight needs ({out_channels},)")
    if not in_channels or not out_channels:
        raise ValueError(f"the weight, of shape {weight.shape}, has no channels")
    rows, taps = float_arrays(x, weight)
    taps, weight_shape = taps.reshape(-1, in_channels, out_channels), weight.shape
    for_x, for_weight, for_bias = (t is not None and not t.stop_gradient for t in (x, weight, bias))

    def backward(gradient: Array) -> list[Array | None]:
        gradients: list[Array | None] = [None, None, None]
        if for_x:
            gradients[0] = kernel_map.input_gradient(gradient, taps)
        if for_weight:
            sums = kernels.weight_gradient(rows, gradient, kernel_map.pairs, len(taps))
            gradients[1] = sums.reshape(weight_shape)
        if for_bias:
            gradients[2] = kernels.channel_sums(gradient)
        return gradients

    if (counts := _operations.get()) is not None:
        counts.append(2 * int((kernel_map.table >= 0).sum()) * in_channels * out_channels)
    y = kernels.convolve(rows, taps, None if bias is None else bias.array, kernel_map.pairs)
    return record(y, [x, weight, bias], backward)
