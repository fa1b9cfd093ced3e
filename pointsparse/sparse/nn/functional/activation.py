"""Activations of stored values. A clipped entry stays stored."""

import math

import numpy as np

from pointsparse import kernels
from pointsparse.core.ops import clip, elementwise, scatter, take
from pointsparse.core.tensor import Tensor, normalize_axes
from pointsparse.sparse.segments import softmax_runs
from pointsparse.sparse.tensor import SparseTensor, canonical
from pointsparse.sparse.unary import map_values


def relu(x: SparseTensor, name: str | None = None) -> SparseTensor:
    return map_values(x, lambda values: clip(values, 0, None))


def relu6(x: SparseTensor, name: str | None = None) -> SparseTensor:
    return map_values(x, lambda values: clip(values, 0, 6))


def leaky_relu(
    x: SparseTensor, negative_slope: float = 0.01, name: str | None = None
) -> SparseTensor:
    slope = float(negative_slope)

    def leak(values: Tensor) -> Tensor:
        return elementwise(
            values, lambda x: np.where(x < 0, slope * x, x), lambda x, y: np.where(x < 0, slope, 1)
        )

    return map_values(x, leak)


def softmax(x: SparseTensor, axis: int = -1, name: str | None = None) -> SparseTensor:
    """Over the stored entries along `axis`: a missing one acts as -inf, and a stored 0 as 0."""
    x = canonical(x)
    (axis,), dims = normalize_axes(axis, x.ndim), len(x.pattern.shape)
    if axis == dims - 1:
        return x.with_values(softmax_runs(x.values(), x.pattern.row_bounds))
    if x.is_sparse_csr():
        raise ValueError(f"CSR has softmax on its last axis only, not {axis}; convert it to COO")
    if axis >= dims:
        return x.with_values(_dense_softmax(x.values(), axis - dims + 1))
    pattern, order = x.pattern.permuted([*(a for a in range(dims) if a != axis), axis])
    normalised = softmax_runs(take(x.values(), (order,)), pattern.row_bounds)
    return x.with_values(scatter(normalised, (order,), normalised.shape))


def _dense_softmax(values: Tensor, axis: int) -> Tensor:
    swap = list(range(values.ndim))
    swap[axis], swap[-1] = swap[-1], axis
    lines = values.transpose(swap)
    bounds = kernels.arange(math.prod(lines.shape[:-1]) + 1, values.array) * lines.shape[-1]
    return softmax_runs(lines.reshape((-1,)), bounds).reshape(lines.shape).transpose(swap)
