"""Modules and dense layers."""

from pointsparse.nn import functional
from pointsparse.nn.layers import BatchNorm, Conv2D, Conv2DTranspose, Linear, ReLU
from pointsparse.nn.module import Module, Parameter, Sequential

__all__ = [
    "BatchNorm",
    "Conv2D",
    "Conv2DTranspose",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
]
