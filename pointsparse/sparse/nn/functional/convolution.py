"""Sparse convolutions of `[N, *spatial, C]` tensors, whose stored coordinates are *sites*.

A weight is `[*kernel, Cin, Cout]`, not flipped. A bias is added at output sites only. Kernel maps
are cached with the sites under their whole geometry, so `key` is accepted and never needed.
"""

from pointsparse.core.tensor import Tensor
from pointsparse.nn.kernel_map import convolve
from pointsparse.nn.window import Padding, Sizes, Window
from pointsparse.sparse.tensor import SparseTensor

CHANNELS_LAST = {2: "NHWC", 3: "NDHWC"}


def conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseTensor:
    """An output site exists wherever a tap reads an input site."""
    require_options(3, data_format, groups)
    return regular(3, x, weight, bias, stride, padding, dilation)


def conv2d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    name: str | None = None,
) -> SparseTensor:
    """`conv3d` in two dimensions."""
    require_options(2, data_format, groups)
    return regular(2, x, weight, bias, stride, padding, dilation)


def subm_conv3d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """The output has the input's sites. `stride` and `padding` are ignored."""
    require_options(3, data_format, groups)
    return submanifold(3, x, weight, bias, dilation)


def subm_conv2d(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseTensor:
    """`subm_conv3d` in two dimensions."""
    require_options(2, data_format, groups)
    return submanifold(2, x, weight, bias, dilation)


def conv3d_transpose(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
) -> SparseTensor:
    """Site `i` adds `x[i] @ weight[t]` to the site `i * stride - padding + t * dilation`."""
    return transposed(3, x, weight, bias, stride, padding, output_padding, dilation)


def conv2d_transpose(
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
) -> SparseTensor:
    """`conv3d_transpose` in two dimensions."""
    return transposed(2, x, weight, bias, stride, padding, output_padding, dilation)


def inverse_conv3d(
    x: SparseTensor,
    target: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
) -> SparseTensor:
    """`conv3d_transpose` on the sites of `target` alone, whose values are ignored.

    Give the window of the convolution or pooling that led from `target` to the grid of `x`.
    """
    return inverse(3, x, target, weight, bias, stride, padding, dilation)


def inverse_conv2d(
    x: SparseTensor,
    target: SparseTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
) -> SparseTensor:
    """`inverse_conv3d` in two dimensions."""
    return inverse(2, x, target, weight, bias, stride, padding, dilation)


def regular(
    axes: int,
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
) -> SparseTensor:
    x = sites(x, axes)
    window = Window.sliding(x.shape[1:-1], _kernel(weight, axes), stride, padding, dilation)
    pattern, kernel_map = x.pattern.step(window)
    return x.like(pattern, convolve(x.values(), weight, bias, kernel_map))


def submanifold(
    axes: int, x: SparseTensor, weight: Tensor, bias: Tensor | None, dilation: Sizes
) -> SparseTensor:
    x = sites(x, axes)
    window = Window.centred(x.shape[1:-1], _kernel(weight, axes), dilation)
    return x.with_values(convolve(x.values(), weight, bias, x.pattern.submanifold(window)))


def transposed(
    axes: int,
    x: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
) -> SparseTensor:
    x, kernel = sites(x, axes), _kernel(weight, axes)
    window = Window.producing(x.shape[1:-1], kernel, stride, padding, output_padding, dilation)
    pattern, kernel_map = x.pattern.step(window, transposed=True)
    return x.like(pattern, convolve(x.values(), weight, bias, kernel_map))


def inverse(
    axes: int,
    x: SparseTensor,
    target: SparseTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
) -> SparseTensor:
    x, target, kernel = sites(x, axes), sites(target, axes), _kernel(weight, axes)
    geometry = (target.shape[1:-1], kernel, stride, padding, dilation)
    window = Window.sliding(*geometry, ceil_mode=True)  # a pooling may have rounded its size up
    if window.out_shape != x.pattern.shape[1:]:
        window = Window.sliding(*geometry)
    if x.pattern.shape != (target.shape[0], *window.out_shape):
        raise ValueError(
            f"this window does not lead from the target's {target.shape} to {x.shape}; "
            "give the kernel, stride, padding and dilation of the layer that did"
        )
    kernel_map = target.pattern.step_back(window, x.pattern)
    return target.with_values(convolve(x.values(), weight, bias, kernel_map))


def sites(x: SparseTensor, axes: int) -> SparseTensor:
    """`x` coalesced, if it has a batch, `axes` spatial dims and dense channels."""
    if not isinstance(x, SparseTensor) or (x.sparse_dim(), x.dense_dim()) != (axes + 1, 1):
        raise ValueError(
            f"expected a COO tensor [{', '.join(CHANNELS_LAST[axes])}] with {axes + 1} sparse dims "
            f"and dense channels, as to_sparse_coo({axes + 1}) makes"
        )
    return x.coalesce()


def require_options(axes: int, data_format: str, groups: int = 1) -> None:
    if data_format != CHANNELS_LAST[axes]:
        raise ValueError(f"data_format must be {CHANNELS_LAST[axes]!r}, not {data_format!r}")
    if groups != 1:
        raise ValueError(f"groups must be 1, not {groups}")


def _kernel(weight: Tensor, axes: int) -> tuple[int, ...]:
    if weight.ndim != axes + 2:
        raise ValueError(f"the weight must be {axes} kernel sizes, Cin, Cout; not {weight.shape}")
    return tuple(weight.shape[:axes])
