"""Dense operations with weights. Channels come last, as in the sparse ones."""

import math
from functools import lru_cache

import numpy as np

from pointsparse import kernels
from pointsparse.core.ops import as_rows, clip
from pointsparse.core.tensor import Tensor, float_arrays, record
from pointsparse.kernels import Array
from pointsparse.nn.kernel_map import KernelMap, convolve
from pointsparse.nn.losses import cross_entropy, sigmoid_focal_loss, smooth_l1
from pointsparse.nn.window import Padding, Sizes, Window

__all__ = [
    "conv2d",
    "conv2d_transpose",
    "cross_entropy",
    "linear",
    "relu",
    "sigmoid_focal_loss",
    "smooth_l1",
]


def relu(x: Tensor) -> Tensor:
    return clip(x, 0, None)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x [..., Cin] @ weight [Cin, Cout] + bias`."""
    if weight.ndim != 2 or x.ndim < 1:
        raise ValueError(f"linear takes [..., Cin] and [Cin, Cout], not {x.shape}, {weight.shape}")
    rows = as_rows(x)
    y = convolve(rows, weight, bias, _identity_map(len(rows)))
    return y.reshape((*x.shape[:-1], weight.shape[-1]))


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """`x [B, H, W, Cin]` and `weight [kH, kW, Cin, Cout]`, not flipped."""
    _require_images(x, weight)
    window = Window.sliding(x.shape[1:3], weight.shape[:2], stride, padding, dilation)
    y = convolve(as_rows(x), weight, bias, _dense_map(len(x), window))
    return y.reshape((len(x), *window.out_shape, weight.shape[-1]))


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
) -> Tensor:
    """Input `i` adds `x[i] @ weight[t]` to output `i * stride - padding + t * dilation`."""
    _require_images(x, weight)
    kernel = weight.shape[:2]
    window = Window.producing(x.shape[1:3], kernel, stride, padding, output_padding, dilation)
    y = convolve(as_rows(x), weight, bias, _dense_map(len(x), window).transposed)
    return y.reshape((len(x), *window.in_shape, weight.shape[-1]))


def normalize(
    x: Tensor,
    mean: Array,
    variance: Array,
    weight: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float,
    from_batch: bool,
    relu: bool,
) -> Tensor:
    """Batch normalisation of rows. If the moments are `from_batch`, gradient flows through them."""
    (rows,) = float_arrays(x)
    precision = 1 / np.sqrt(variance.astype(np.float64) + epsilon)
    scale = precision if weight is None else precision * weight.array
    affine = (mean, scale, np.zeros_like(mean) if bias is None else bias.array, relu)

    def backward(gradient: Array) -> list[Array]:
        plain, centred = kernels.normalize_sums(rows, gradient, *affine)
        share = 1 / len(rows) if from_batch else 0
        shift, slope = plain * share, centred * precision**2 * share
        of_x = kernels.normalize_gradient(rows, gradient, *affine, shift, slope)
        return [of_x, centred * precision, plain]

    return record(kernels.normalize(rows, *affine), [x, weight, bias], backward)


def _require_images(x: Tensor, weight: Tensor) -> None:
    if x.ndim != 4 or weight.ndim != 4:
        raise ValueError(
            f"expected [B, H, W, Cin] and [kH, kW, Cin, Cout], not {x.shape} and {weight.shape}"
        )


@lru_cache(maxsize=16)
def _dense_map(batch: int, window: Window) -> KernelMap:
    """A dense grid is a sparse one with every site present, so its map depends on shapes alone."""
    in_keys = np.arange(batch * math.prod(window.in_shape))
    same = window.in_shape == window.out_shape
    out_keys = in_keys if same else np.arange(batch * math.prod(window.out_shape))
    return KernelMap.between(in_keys, out_keys, window)


@lru_cache(maxsize=4)
def _identity_map(rows: int) -> KernelMap:
    return KernelMap(np.arange(rows, dtype=np.int32)[None], rows, symmetric=True)
