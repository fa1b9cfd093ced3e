"""Pooling layers. `functional.pooling` describes what they compute."""

from pointsparse.core.tensor import Tensor
from pointsparse.nn.module import Module
from pointsparse.nn.window import Padding, Sizes
from pointsparse.sparse.nn import functional
from pointsparse.sparse.nn.functional.convolution import require_options
from pointsparse.sparse.tensor import SparseTensor


class MaxPool3D(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NDHWC",
        name: str | None = None,
    ) -> None:
        if return_mask:
            raise ValueError("return_mask=True is not supported: sparse pooling returns no indices")
        require_options(3, data_format)
        self.window = (kernel_size, stride, padding, ceil_mode)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.max_pool3d(x, *self.window)


class AvgPool3D(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
    ) -> None:
        self.window = (kernel_size, stride, padding, ceil_mode)

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.avg_pool3d(x, *self.window)


class GlobalMaxPool(Module):
    def forward(self, x: SparseTensor) -> Tensor:
        return functional.global_max_pool(x)


class GlobalAvgPool(Module):
    def forward(self, x: SparseTensor) -> Tensor:
        return functional.global_avg_pool(x)
