"""Sparse convolutions of `[N, *spatial, C]` tensors, whose stored coordinates are *sites*.

A weight is `[*kernel, Cin, Cout]`, not flipped. A bias is added at output sites only. Kernel maps
are cached with the sites under their whole geometry, so `key` is accepted and never needed.
"""

from pointsparse.core.tensor import Tensor
from pointsparse.nn.kernel_map import convolve
from pointsparse.nn.window import Padding, Sizes, Window
from pointsparse.sparse.tensor import SparseCooTensor

CHANNELS_LAST = {2: "NHWC", 3: "NDHWC"}


def conv3d(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    name: str | None = None,
) -> SparseCooTensor:
    """An output site exists wherever a tap reads an input site."""
    require_options(3, data_format, groups)
    return regular(3, x, weight, bias, stride, padding, dilation)


def conv2d(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    name: str | None = None,
) -> SparseCooTensor:
    """`conv3d` in two dimensions."""
    require_options(2, data_format, groups)
    return regular(2, x, weight, bias, stride, padding, dilation)


def subm_conv3d(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NDHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseCooTensor:
    """The output has the input's sites. `stride` and `padding` are ignored."""
    require_options(3, data_format, groups)
    return submanifold(3, x, weight, bias, dilation)


def subm_conv2d(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
    key: str | None = None,
    name: str | None = None,
) -> SparseCooTensor:
    """`subm_conv3d` in two dimensions."""
    require_options(2, data_format, groups)
    return submanifold(2, x, weight, bias, dilation)


def conv3d_transpose(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
) -> SparseCooTensor:
    """Site `i` adds `x[i] @ weight[t]` to the site `i * stride - padding + t * dilation`."""
    return transposed(3, x, weight, bias, stride, padding, output_padding, dilation)


def conv2d_transpose(
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
) -> SparseCooTensor:
    """`conv3d_transpose` in two dimensions."""
    return transposed(2, x, weight, bias, stride, padding, output_padding, dilation)


def regular(
    axes: int,
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
) -> SparseCooTensor:
    x = sites(x, axes)
    window = Window.sliding(x.shape[1:-1], _kernel(weight, axes), stride, padding, dilation)
    pattern, kernel_map = x.pattern.step(window)
    return SparseCooTensor(pattern, convolve(x.values(), weight, bias, kernel_map), x.index_dtype)


def submanifold(
    axes: int, x: SparseCooTensor, weight: Tensor, bias: Tensor | None, dilation: Sizes
) -> SparseCooTensor:
    x = sites(x, axes)
    window = Window.centred(x.shape[1:-1], _kernel(weight, axes), dilation)
    return x.with_values(convolve(x.values(), weight, bias, x.pattern.submanifold(window)))


def transposed(
    axes: int,
    x: SparseCooTensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Padding,
    output_padding: Sizes,
    dilation: Sizes,
) -> SparseCooTensor:
    x, kernel = sites(x, axes), _kernel(weight, axes)
    window = Window.producing(x.shape[1:-1], kernel, stride, padding, output_padding, dilation)
    pattern, kernel_map = x.pattern.step(window, transposed=True)
    return SparseCooTensor(pattern, convolve(x.values(), weight, bias, kernel_map), x.index_dtype)


def sites(x: SparseCooTensor, axes: int) -> SparseCooTensor:
    """`x` coalesced, if it has a batch, `axes` spatial dims and dense channels."""
    if not isinstance(x, SparseCooTensor) or (x.sparse_dim(), x.dense_dim()) != (axes + 1, 1):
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
