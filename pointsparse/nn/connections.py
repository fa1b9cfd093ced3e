"""How the dense layers connect their inputs to their outputs. Channels come last."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from pointsparse import kernels
from pointsparse.core.ops import as_rows
from pointsparse.core.tensor import Tensor
from pointsparse.nn.kernel_map import Connection, KernelMap
from pointsparse.nn.window import Padding, Sizes, Window


def pointwise(x: Tensor, weight: Tensor) -> Connection[Tensor]:
    if weight.ndim != 2 or x.ndim < 1:
        raise ValueError(f"linear takes [..., Cin] and [Cin, Cout], not {x.shape}, {weight.shape}")
    return _connect(x, _identity_map(math.prod(x.shape[:-1]), x.device), x.shape[:-1])


def sliding(
    x: Tensor, weight: Tensor, stride: Sizes, padding: Padding, dilation: Sizes
) -> Connection[Tensor]:
    _require_images(x, weight)
    window = Window.sliding(x.shape[1:3], weight.shape[:2], stride, padding, dilation)
    return _connect(x, _dense_map(len(x), window, x.device), (len(x), *window.out_shape))


def transposed(
    x: Tensor, weight: Tensor, stride: Sizes, padding: Padding, extra: Sizes, dilation: Sizes
) -> Connection[Tensor]:
    _require_images(x, weight)
    window = Window.producing(x.shape[1:3], weight.shape[:2], stride, padding, extra, dilation)
    return _connect(x, _dense_map(len(x), window, x.device).transposed, (len(x), *window.in_shape))


def _connect(x: Tensor, kernel_map: KernelMap, cells: Sequence[int]) -> Connection[Tensor]:
    return Connection(as_rows(x), kernel_map, lambda y: y.reshape((*cells, y.shape[1])))


def _require_images(x: Tensor, weight: Tensor) -> None:
    if x.ndim != 4 or weight.ndim != 4:
        raise ValueError(
            f"expected [B, H, W, Cin] and [kH, kW, Cin, Cout], not {x.shape} and {weight.shape}"
        )


@lru_cache(maxsize=16)
def _dense_map(batch: int, window: Window, device: str) -> KernelMap:
    """A dense grid is a sparse one with every site present, so its map depends on shapes alone."""
    in_keys = out_keys = kernels.move(np.arange(batch * math.prod(window.in_shape)), device)
    if window.in_shape != window.out_shape:
        out_keys = kernels.arange(batch * math.prod(window.out_shape), in_keys)
    return KernelMap.between(in_keys, out_keys, window)


@lru_cache(maxsize=4)
def _identity_map(rows: int, device: str) -> KernelMap:
    table = kernels.move(np.arange(rows, dtype=np.int32)[None], device)
    return KernelMap(table, rows, symmetric=True)
