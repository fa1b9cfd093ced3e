"""Batch normalisation of `[rows, C]` arrays, with an optional ReLU.

A loop over 16 channels is too short to vectorise well, so the kernels walk the flat array in
*lines* of many rows, with each per-channel vector repeated to the length of a line.
"""

import numpy as np
from numba import prange

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.jit import parallel
from pointsparse.kernels.cpu.memory import empty

LINE = 256  # elements, at least
LINES_PER_BLOCK = 128


def channel_moments(x: Array) -> tuple[Array, Array]:
    """The float64 mean and biased variance of each channel. `x` has a row or more."""
    pivot = x[0]  # sums about a typical value do not cancel
    first, second = _sums_about(x, pivot) / len(x)
    return pivot + first, np.maximum(second - first * first, 0)


def channel_sums(x: Array) -> Array:
    """The float64 sum of each channel."""
    sums: Array = _sums_about(x, np.zeros(x.shape[1]))[0]
    return sums


def normalize(x: Array, mean: Array, scale: Array, bias: Array, relu: bool) -> Array:
    """`(x - mean) * scale + bias`, clipped at 0 if `relu`."""
    y = empty(x.shape, x.dtype)
    _normalize(x.reshape(-1), _lines(x, mean, scale, bias), relu, y.reshape(-1))
    return y


def normalize_sums(
    x: Array, gradient: Array, mean: Array, scale: Array, bias: Array, relu: bool
) -> Array:
    """float64 `[2, C]`: the sums of g and g * (x - mean). g is the gradient where not clipped."""
    lines = _lines(x, mean, scale, bias)
    partial = _partial_sums(x, lines.shape[1])
    _sum_gradient(x.reshape(-1), gradient.reshape(-1), lines, relu, partial)
    return _total(partial, x.shape[1])


def normalize_gradient(
    x: Array,
    gradient: Array,
    mean: Array,
    scale: Array,
    bias: Array,
    relu: bool,
    shift: Array,
    slope: Array,
) -> Array:
    """`(g - shift - slope * (x - mean)) * scale`, with g as in `normalize_sums`."""
    result = empty(x.shape, x.dtype)
    lines = _lines(x, mean, scale, bias, shift, slope)
    _input_gradient(x.reshape(-1), gradient.reshape(-1), lines, relu, result.reshape(-1))
    return result


def _sums_about(x: Array, pivot: Array) -> Array:
    line = _lines(x, pivot)[0]
    partial = _partial_sums(x, len(line))
    _sum_moments(x.reshape(-1), line, partial)
    return _total(partial, x.shape[1])


def _lines(x: Array, *vectors: Array) -> Array:
    channels = x.shape[1]
    lines = np.empty((len(vectors), -(-LINE // channels), channels), x.dtype)
    lines[...] = np.array(vectors)[:, None]
    return lines.reshape(len(vectors), -1)


def _partial_sums(x: Array, line: int) -> Array:
    return np.zeros((-(-x.size // (line * LINES_PER_BLOCK)), 2, line))


def _total(partial: Array, channels: int) -> Array:
    total: Array = partial.sum(axis=0).reshape(2, -1, channels).sum(axis=1)
    return total


@parallel
def _sum_moments(x: Array, pivot: Array, partial: Array) -> None:
    line = len(pivot)
    for block in prange(len(partial)):
        first, second = partial[block, 0], partial[block, 1]
        top = block * line * LINES_PER_BLOCK
        for start in range(top, min(len(x), top + line * LINES_PER_BLOCK), line):
            values = x[start : start + line]
            for i in range(len(values)):
                centred = np.float64(values[i] - pivot[i])
                first[i] += centred
                second[i] += centred * centred


@parallel
def _normalize(x: Array, lines: Array, relu: bool, y: Array) -> None:
    line = lines.shape[1]
    mean, scale, bias = lines[0], lines[1], lines[2]
    zero = x.dtype.type(0)
    for index in prange(-(-len(x) // line)):
        start = index * line
        values, out = x[start : start + line], y[start : start + line]
        for i in range(len(values)):
            value = (values[i] - mean[i]) * scale[i] + bias[i]
            out[i] = zero if relu & (value <= zero) else value  # NaN passes, to be noticed


@parallel
def _sum_gradient(x: Array, gradient: Array, lines: Array, relu: bool, partial: Array) -> None:
    line = lines.shape[1]
    mean, scale, bias = lines[0], lines[1], lines[2]
    zero = x.dtype.type(0)
    for block in prange(len(partial)):
        plain, weighted = partial[block, 0], partial[block, 1]
        top = block * line * LINES_PER_BLOCK
        for start in range(top, min(len(x), top + line * LINES_PER_BLOCK), line):
            values, slopes = x[start : start + line], gradient[start : start + line]
            for i in range(len(values)):
                centred, slope = values[i] - mean[i], slopes[i]
                passed = zero if relu & (centred * scale[i] + bias[i] <= zero) else slope
                plain[i] += passed
                weighted[i] += passed * centred


@parallel
def _input_gradient(x: Array, gradient: Array, lines: Array, relu: bool, result: Array) -> None:
    line = lines.shape[1]
    mean, scale, bias, shift, tilt = lines[0], lines[1], lines[2], lines[3], lines[4]
    zero = x.dtype.type(0)
    for index in prange(-(-len(x) // line)):
        start = index * line
        values, slopes = x[start : start + line], gradient[start : start + line]
        out = result[start : start + line]
        for i in range(len(values)):
            centred, slope = values[i] - mean[i], slopes[i]
            passed = zero if relu & (centred * scale[i] + bias[i] <= zero) else slope
            out[i] = (passed - shift[i] - tilt[i] * centred) * scale[i]
