"""In-place weight updates, and the gradient norm."""

from collections.abc import Sequence

import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.jit import serial


def adamw_step(
    weight: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    *,
    keep: float,
    rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    """Update both moments, then `weight = keep * weight - rate * mean / (√square + epsilon)`."""
    factors = np.array([keep, rate, beta1, 1 - beta1, beta2, 1 - beta2, epsilon], weight.dtype)
    _adamw_step(weight.ravel(), gradient.ravel(), mean.ravel(), square.ravel(), factors)


def sum_squares(arrays: Sequence[Array]) -> float:
    """In float64 and in a fixed order, which a threaded BLAS dot product would not keep."""
    return sum(_sum_squares(array.ravel()) for array in arrays)


@serial
def _adamw_step(weight: Array, gradient: Array, mean: Array, square: Array, factors: Array) -> None:
    keep, rate, beta1, rest1, beta2, rest2, epsilon = factors
    for i in range(len(weight)):
        mean[i] = beta1 * mean[i] + rest1 * gradient[i]
        square[i] = beta2 * square[i] + rest2 * gradient[i] * gradient[i]
        weight[i] = keep * weight[i] - rate * mean[i] / (np.sqrt(square[i]) + epsilon)


@serial
def _sum_squares(values: Array) -> float:
    lanes = np.zeros(64)
    for start in range(0, len(values), len(lanes)):
        part = values[start : start + len(lanes)]
        for i in range(len(part)):
            lanes[i] += np.float64(part[i]) * np.float64(part[i])
    return float(lanes.sum())
