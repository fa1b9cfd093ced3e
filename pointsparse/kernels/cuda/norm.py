"""Batch normalisation of `[rows, C]` arrays. Threads sum slices of rows; CuPy adds those."""

from typing import Any

import cupy
import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cuda.intrinsics import cuda, inlined, like, thread
from pointsparse.kernels.cuda.launch import Doubles, Reals, empty, kernel

SUMMING_THREADS = 1 << 17  # about as many as a large GPU runs at once
ROWS_PER_SLICE = 16  # at least


def channel_moments(x: Array) -> tuple[Array, Array]:
    pivot = x[0]
    first, second = _sums_about(x, pivot) / len(x)
    return pivot + first, cupy.maximum(second - first * first, 0)


def channel_sums(x: Array) -> Array:
    sums: Array = _sums_about(x, cupy.zeros(x.shape[1], x.dtype))[0]
    return sums


def normalize(x: Array, mean: Array, scale: Array, bias: Array, relu: bool) -> Array:
    y = empty(x.shape, x.dtype)
    _normalize.over(x.size, x, _vectors(x, mean, scale, bias), x.shape[1], relu, y)
    return y


def normalize_sums(
    x: Array, gradient: Array, mean: Array, scale: Array, bias: Array, relu: bool
) -> Array:
    partial, vectors = _partial_sums(x), _vectors(x, mean, scale, bias)
    _sum_gradient.over(partial.size // 2, x, gradient, x.size, vectors, x.shape[1], relu, partial)
    sums: Array = partial.sum(axis=1)
    return sums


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
    result, vectors = empty(x.shape, x.dtype), _vectors(x, mean, scale, bias, shift, slope)
    _input_gradient.over(x.size, x, gradient, vectors, x.shape[1], relu, result)
    return result


def _sums_about(x: Array, pivot: Array) -> Array:
    partial = _partial_sums(x)
    _sum_moments.over(partial.size // 2, x, x.size, pivot, x.shape[1], partial)
    sums: Array = partial.sum(axis=1)
    return sums


def _partial_sums(x: Array) -> Array:
    slices = max(1, min(len(x) // ROWS_PER_SLICE, SUMMING_THREADS // x.shape[1]))
    return empty((2, slices, x.shape[1]), np.float64)


def _vectors(x: Array, *vectors: Array) -> Array:
    joined: Array = cupy.concatenate(vectors).astype(x.dtype, copy=False)
    return joined


@inlined
def _affine(centred: Any, vectors: Array, channels: int, channel: int) -> Any:
    """Forward and backward both go through this, so that they agree on what the ReLU clips."""
    return cuda.fma(centred, vectors[channels + channel], vectors[2 * channels + channel])


@kernel(doubles=True)
def _sum_moments(
    count: int, x: Reals, size: int, pivot: Reals, channels: int, partial: Doubles
) -> None:
    if thread() < count:
        middle, first, second = pivot[thread() % channels], 0.0, 0.0
        for i in range(thread(), size, count):
            centred = like(partial, x[i] - middle)
            first, second = first + centred, second + centred * centred
        partial[thread()], partial[count + thread()] = first, second


@kernel()
def _normalize(count: int, x: Reals, vectors: Reals, channels: int, relu: int, y: Reals) -> None:
    i = thread()
    if i < count:
        channel, zero = i % channels, like(x, 0)
        value = _affine(x[i] - vectors[channel], vectors, channels, channel)
        y[i] = zero if relu and value <= zero else value


@kernel(doubles=True)
def _sum_gradient(
    count: int,
    x: Reals,
    gradient: Reals,
    size: int,
    vectors: Reals,
    channels: int,
    relu: int,
    partial: Doubles,
) -> None:
    if thread() < count:
        channel, zero, plain, weighted = thread() % channels, like(x, 0), 0.0, 0.0
        for i in range(thread(), size, count):
            centred = x[i] - vectors[channel]
            clipped = relu != 0 and _affine(centred, vectors, channels, channel) <= zero
            passed = zero if clipped else gradient[i]
            plain, weighted = plain + passed, weighted + passed * centred
        partial[thread()], partial[count + thread()] = plain, weighted


@kernel()
def _input_gradient(
    count: int, x: Reals, gradient: Reals, vectors: Reals, channels: int, relu: int, result: Reals
) -> None:
    i = thread()
    if i < count:
        channel, zero = i % channels, like(x, 0)
        centred = x[i] - vectors[channel]
        clipped = relu != 0 and _affine(centred, vectors, channels, channel) <= zero
        passed = zero if clipped else gradient[i]
        shift, tilt = vectors[3 * channels + channel], vectors[4 * channels + channel]
        result[i] = (passed - shift - tilt * centred) * vectors[channels + channel]
