"""Layers for sparse tensors."""

from pointsparse.sparse.nn import functional
from pointsparse.sparse.nn.activation import ReLU
from pointsparse.sparse.nn.convolution import (
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    SubmConv2D,
    SubmConv3D,
)
from pointsparse.sparse.nn.norm import BatchNorm

__all__ = [
    "BatchNorm",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "ReLU",
    "SubmConv2D",
    "SubmConv3D",
    "functional",
]
