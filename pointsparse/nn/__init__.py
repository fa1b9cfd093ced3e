"""Modules and dense layers."""

from pointsparse.nn import functional
from pointsparse.nn.layers import Conv2D, Conv2DTranspose, Linear, ReLU
from pointsparse.nn.module import Module, Parameter, Sequential
from pointsparse.nn.norm import BatchNorm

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
