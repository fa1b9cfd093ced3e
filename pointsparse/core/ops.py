"""Differentiable functions of dense tensors."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from pointsparse import kernels
from pointsparse.core.tensor import Tensor, normalize_axes, record, require_one_device
from pointsparse.kernels import Array


def elementwise(
    x: Tensor, function: Callable[[Array], Array], slope: Callable[[Array, Array], Array]
) -> Tensor:
    """`y = function(x)`, whose derivative is `slope(x, y)`. Outside the domain both are NaN."""
    before = x.array
    with np.errstate(all="ignore"):
        after = function(before)
    return record(after, [x], lambda gradient: [gradient * slope(before, after)])


def clip(x: Tensor, low: int, high: int | None) -> Tensor:
    """No gradient passes at or beyond the limits, not even an infinite one."""
    y = np.clip(x.array, low, high, out=kernels.empty(x.shape, x.dtype, x.array))

    def backward(gradient: Array) -> list[Array]:
        inside = y > low if high is None else (y > low) & (y < high)
        return [np.where(inside, gradient, 0)]

    return record(y, [x], backward)


def exp(x: Tensor) -> Tensor:
    return elementwise(x, np.exp, lambda x, y: y)


def log(x: Tensor) -> Tensor:
    return elementwise(x, np.log, lambda x, y: 1 / x)


def sin(x: Tensor) -> Tensor:
    return elementwise(x, np.sin, lambda x, y: np.cos(x))


def sigmoid(x: Tensor) -> Tensor:
    return elementwise(x, lambda x: 1 / (1 + np.exp(-x)), lambda x, y: y * (1 - y))


def softplus(x: Tensor) -> Tensor:
    return elementwise(x, lambda x: np.logaddexp(x, 0), lambda x, y: np.exp(x - y))


def concat(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    (axis,) = normalize_axes(axis, tensors[0].ndim)
    require_one_device(*tensors)
    arrays = [x.array for x in tensors]
    ends = np.cumsum([array.shape[axis] for array in arrays]).tolist()
    shape = (*arrays[0].shape[:axis], ends[-1], *arrays[0].shape[axis + 1 :])
    joined = kernels.empty(shape, np.result_type(*arrays), arrays[0])
    np.concatenate(arrays, axis, out=joined)
    return record(joined, tensors, lambda g: [_copy(part) for part in np.split(g, ends[:-1], axis)])


def split_channels(x: Tensor, widths: Sequence[int]) -> list[Tensor]:
    """The inverse of `concat` on a matrix's columns."""
    ends = itertools.pairwise(itertools.accumulate(widths, initial=0))
    return [take(x, (slice(None), slice(start, stop))) for start, stop in ends]


def scatter(values: Tensor, index: tuple[Array | slice, ...], shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with `values` at `index`, which names no element twice."""
    spread = kernels.zeros(shape, values.dtype, values.array)
    spread[index] = values.array
    return record(spread, [values], lambda g: [g[index]])


def take(x: Tensor, index: tuple[Array | slice, ...]) -> Tensor:
    """`x[index]`, where `index` names no element twice. It is the inverse of `scatter`."""
    shape = x.shape
    return record(x.array[index], [x], lambda g: [scatter(Tensor(g), index, shape).array])


def gather_rows(x: Tensor, rows: Array) -> Tensor:
    """`x[rows]` of a matrix, with a faster backward than indexing has."""
    count = len(x)

    def backward(gradient: Array) -> list[Array]:
        bounds = kernels.arange(len(rows) + 1, gradient)
        return [kernels.spread_groups(gradient, rows.astype(np.int64, copy=False), bounds, count)]

    return record(x.array.take(rows, axis=0), [x], backward)


def as_rows(x: Tensor) -> Tensor:
    """`[..., C]` as a matrix."""
    return x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))


def _copy(view: Array) -> Array:
    copy = kernels.empty(view.shape, view.dtype, view)
    copy[...] = view
    return copy
