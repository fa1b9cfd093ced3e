"""Layers for sparse tensors."""

from pointsparse.sparse.nn import functional
from pointsparse.sparse.nn.activation import LeakyReLU, ReLU, ReLU6, Softmax
from pointsparse.sparse.nn.convolution import (
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    InverseConv2D,
    InverseConv3D,
    SubmConv2D,
    SubmConv3D,
)
from pointsparse.sparse.nn.norm import BatchNorm, SyncBatchNorm
from pointsparse.sparse.nn.pooling import AvgPool3D, GlobalAvgPool, GlobalMaxPool, MaxPool3D

__all__ = [
    "AvgPool3D",
    "BatchNorm",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "InverseConv2D",
    "InverseConv3D",
    "LeakyReLU",
    "MaxPool3D",
    "ReLU",
    "ReLU6",
    "Softmax",
    "SubmConv2D",
    "SubmConv3D",
    "SyncBatchNorm",
    "functional",
]
