"""In-place weight updates, and the gradient norm."""

import math
from collections.abc import Sequence

import cupy
import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cuda.intrinsics import thread
from pointsparse.kernels.cuda.launch import Real, Reals, kernel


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
    factors = (keep, rate, beta1, 1 - beta1, beta2, 1 - beta2, epsilon)
    _adamw.over(weight.size, weight, gradient, mean, square, *factors)


def sum_squares(arrays: Sequence[Array]) -> float:
    values = cupy.concatenate([array.ravel() for array in arrays]).astype(np.float64, copy=False)
    return float((values * values).sum())


@kernel()
def _adamw(
    count: int,
    weight: Reals,
    gradient: Reals,
    mean: Reals,
    square: Reals,
    keep: Real,
    rate: Real,
    beta1: Real,
    rest1: Real,
    beta2: Real,
    rest2: Real,
    epsilon: Real,
) -> None:
    i = thread()
    if i < count:
        mean[i] = first = beta1 * mean[i] + rest1 * gradient[i]
        square[i] = second = beta2 * square[i] + rest2 * gradient[i] * gradient[i]
        weight[i] = keep * weight[i] - rate * first / (math.sqrt(second) + epsilon)
