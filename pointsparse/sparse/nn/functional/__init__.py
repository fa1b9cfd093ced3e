"""The mathematics of the sparse layers."""

from pointsparse.sparse.nn.functional.activation import leaky_relu, relu, relu6, softmax
from pointsparse.sparse.nn.functional.convolution import (
    conv2d,
    conv2d_transpose,
    conv3d,
    conv3d_transpose,
    inverse_conv2d,
    inverse_conv3d,
    subm_conv2d,
    subm_conv3d,
)
from pointsparse.sparse.nn.functional.pooling import (
    avg_pool3d,
    global_avg_pool,
    global_max_pool,
    max_pool3d,
)
from pointsparse.sparse.nn.functional.transformer import attention

subm_conv2d_igemm, subm_conv3d_igemm = subm_conv2d, subm_conv3d  # one kernel serves both names

__all__ = [
    "attention",
    "avg_pool3d",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "global_avg_pool",
    "global_max_pool",
    "inverse_conv2d",
    "inverse_conv3d",
    "leaky_relu",
    "max_pool3d",
    "relu",
    "relu6",
    "softmax",
    "subm_conv2d",
    "subm_conv2d_igemm",
    "subm_conv3d",
    "subm_conv3d_igemm",
]
