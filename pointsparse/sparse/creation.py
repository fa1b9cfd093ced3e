"""Constructors. They check everything, so that no kernel ever reads outside an array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointsparse.core.tensor import Tensor, tensor, to_array
from pointsparse.kernels import Array
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseCooTensor


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: str | None = None,
    stop_gradient: bool = True,
) -> SparseCooTensor:
    """`indices [sparse_dim, nnz]` and `values [nnz, *dense dims]`, kept as given."""
    coordinates = _integers("indices", indices)
    stored = _values(values, dtype, place, stop_gradient)
    if coordinates.ndim != 2 or not len(coordinates) or stored.shape[:1] != coordinates.shape[1:]:
        raise ValueError(
            f"indices must be [sparse_dim, nnz] and values [nnz, ...], "
            f"not {coordinates.shape} and {stored.shape}"
        )
    needed = [largest + 1 for largest in coordinates.max(axis=1, initial=-1).tolist()]
    sizes = [*needed, *stored.shape[1:]] if shape is None else _integers("shape", shape).tolist()
    dims = len(coordinates)
    if len(sizes) < dims or sizes[dims:] != stored.shape[1:]:
        raise ValueError(f"shape {sizes} is not {dims} sparse dims and then {stored.shape[1:]}")
    if any(need > size for need, size in zip(needed, sizes, strict=False)):
        raise ValueError(f"the indices need a shape of {needed} or more, not {sizes[:dims]}")
    return SparseCooTensor(Pattern.listing(coordinates, sizes[:dims]), stored, coordinates.dtype)


def _integers(name: str, data: Any) -> Array:
    array = to_array(data)
    if array.size == 0 and array.dtype.kind != "i":  # an empty list has no type of its own
        return array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    array = array.astype(np.int64) if array.dtype.kind == "u" else array
    if array.min(initial=0) < 0:
        raise ValueError(f"{name} must not be negative, but has {array.min()}")
    return array


def _values(values: Any, dtype: DTypeLike | None, place: str | None, stop_gradient: bool) -> Tensor:
    if isinstance(values, Tensor) and not values.stop_gradient and not stop_gradient:
        return values.to(place, dtype)
    return tensor(values, not stop_gradient, place, dtype)
