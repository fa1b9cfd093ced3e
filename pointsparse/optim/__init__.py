"""Optimisers, the one-cycle schedule and gradient clipping."""

from pointsparse.optim.one_cycle import OneCycle
from pointsparse.optim.optimizers import SGD, AdamW, Optimizer, clip_grad_norm

__all__ = ["SGD", "AdamW", "OneCycle", "Optimizer", "clip_grad_norm"]
