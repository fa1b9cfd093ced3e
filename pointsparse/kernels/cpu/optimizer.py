"""In-place weight updates."""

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


@serial
def _adamw_step(weight: Array, gradient: Array, mean: Array, square: Array, factors: Array) -> None:
    keep, rate, beta1, rest1, beta2, rest2, epsilon = factors
    for i in range(len(weight)):
        mean[i] = beta1 * mean[i] + rest1 * gradient[i]
        square[i] = beta2 * square[i] + rest2 * gradient[i] * gradient[i]
        weight[i] = keep * weight[i] - rate * mean[i] / (np.sqrt(square[i]) + epsilon)
