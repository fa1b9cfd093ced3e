"""The mathematics of the sparse layers."""

from pointsparse.sparse.nn.functional.activation import relu
from pointsparse.sparse.nn.functional.convolution import (
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    subm_conv2d,
    subm_conv3d,
)

__all__ = [
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "relu",
    "subm_conv2d",
    "subm_conv3d",
]
