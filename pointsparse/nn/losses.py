"""Losses, one value per element or row. Weight and sum them as the task needs."""

import numpy as np

from pointsparse import kernels
from pointsparse.core.ops import elementwise
from pointsparse.core.tensor import Tensor, record, to_array
from pointsparse.kernels import Array


def sigmoid_focal_loss(
    logits: Tensor, positive: Array, alpha: float = 0.25, gamma: float = 2.0
) -> Tensor:
    """`-alpha_t * (1 - p_t)**gamma * log(p_t)` (Lin et al., 2017) against boolean targets."""
    if positive.dtype != bool or positive.shape != logits.shape:
        found = f"{positive.dtype} {positive.shape}"
        raise ValueError(f"the targets must be bool of shape {logits.shape}, not {found}")
    targets = to_array(positive, None, logits.device)
    losses, slopes = kernels.focal_loss(logits.array, targets, alpha, gamma)
    return record(losses, [logits], lambda gradient: [gradient * slopes])


def smooth_l1(error: Tensor, beta: float = 1.0) -> Tensor:
    """Quadratic where `|error| < beta`, and linear with slope 1 outside."""

    def loss(x: Array) -> Array:
        return np.where(np.abs(x) < beta, x * x / (2 * beta), np.abs(x) - beta / 2)

    return elementwise(error, loss, lambda x, y: np.clip(x / beta, -1, 1))


def cross_entropy(logits: Tensor, labels: Array) -> Tensor:
    """`-log softmax(logits)[label]` for `logits [N, classes]` and integer `labels [N]`."""
    fits = logits.ndim == 2 and labels.shape == logits.shape[:1] and labels.dtype.kind in "iu"
    if not fits or not ((labels >= 0) & (labels < logits.shape[1])).all():
        raise ValueError(f"logits of shape {logits.shape} need one class number for each row")
    losses, slopes = kernels.cross_entropy(logits.array, to_array(labels, None, logits.device))
    return record(losses, [logits], lambda gradient: [slopes * gradient[:, None]])
