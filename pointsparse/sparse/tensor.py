"""The COO tensor: a pattern, and a dense tensor with one row of values for each of its entries."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointsparse import kernels
from pointsparse.core.ops import scatter
from pointsparse.core.tensor import Shape, Tensor, record
from pointsparse.kernels import Array
from pointsparse.sparse.pattern import Pattern


class SparseCooTensor:
    """Make one with `sparse_coo_tensor`. Repeated coordinates add up."""

    def __init__(self, pattern: Pattern, values: Tensor, index_dtype: DTypeLike = np.int64) -> None:
        self.pattern = pattern
        self.index_dtype = np.dtype(index_dtype)
        self._values = values

    @property
    def shape(self) -> Shape:
        return Shape(self.pattern.shape + self._values.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    def nnz(self) -> int:
        return len(self.pattern)

    def sparse_dim(self) -> int:
        return len(self.pattern.shape)

    def dense_dim(self) -> int:
        return self._values.ndim - 1

    def indices(self) -> Tensor:
        return Tensor(self.pattern.coordinates.astype(self.index_dtype))

    def values(self) -> Tensor:
        return self._values

    def with_values(self, values: Tensor) -> "SparseCooTensor":
        """The same entries and kernel maps, with one new row of `values` for each entry."""
        if values.shape[:1] != (self.nnz(),):
            raise ValueError(f"{self.nnz()} entries cannot take values of shape {values.shape}")
        return SparseCooTensor(self.pattern, values, self.index_dtype)

    def coalesce(self) -> "SparseCooTensor":
        """Sort the entries row-major and add up repeats."""
        if self.pattern.canonical:
            return self
        pattern, order, bounds = self.pattern.groups
        block = self._values.shape[1:]
        rows = self._values.array.reshape(len(order), math.prod(block))
        sums = kernels.sum_groups(rows, order, bounds).reshape(len(pattern), *block)

        def backward(gradient: Array) -> list[Array]:
            spread = kernels.empty((len(order), *block), gradient.dtype)
            spread[order] = np.repeat(gradient, np.diff(bounds), axis=0)
            return [spread]

        return SparseCooTensor(pattern, record(sums, [self._values], backward), self.index_dtype)

    def to_dense(self) -> Tensor:
        x = self.coalesce()
        return scatter(x.values(), tuple(x.pattern.coordinates), x.shape)
