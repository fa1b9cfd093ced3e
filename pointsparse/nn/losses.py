"""Losses, one value per element or row. Weight and sum them as the task needs."""

import numpy as np

from pointsparse.core.ops import elementwise
from pointsparse.core.tensor import Tensor, record
from pointsparse.kernels import Array


def sigmoid_focal_loss(
    logits: Tensor, positive: Array, alpha: float = 0.25, gamma: float = 2.0
) -> Tensor:
    """`-alpha_t * (1 - p_t)**gamma * log(p_t)` (Lin et al., 2017) against boolean targets."""
    if positive.dtype != bool or positive.shape != logits.shape:
        found = f"{positive.dtype} {positive.shape}"
        raise ValueError(f"the targets must be bool of shape {logits.shape}, not {found}")
    number = logits.dtype.type
    sign = np.where(positive, number(-1), number(1))
    balance = np.where(positive, number(alpha), number(1 - alpha))
    against = logits.array * sign  # the logit of the wrong answer
    small = np.exp(-np.abs(against))
    surprise = np.maximum(against, 0) + np.log1p(small)
    wrong = np.where(against >= 0, 1, small) / (1 + small)
    focus = balance * wrong**gamma

    def backward(gradient: Array) -> list[Array]:
        return [gradient * sign * focus * (gamma * (1 - wrong) * surprise + wrong)]

    return record(focus * surprise, [logits], backward)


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
    shifted = logits.array - logits.array.max(axis=1, keepdims=True)
    log_chances = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    rows = np.arange(len(labels))

    def backward(gradient: Array) -> list[Array]:
        slope = np.exp(log_chances)
        slope[rows, labels] -= 1
        return [slope * gradient[:, None]]

    return record(-log_chances[rows, labels], [logits], backward)
