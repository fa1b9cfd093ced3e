"""Constructors. They check everything, so that no kernel ever reads outside an array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointsparse import kernels
from pointsparse.core.ops import take
from pointsparse.core.tensor import Tensor, tensor, to_array
from pointsparse.kernels import Array
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseTensor


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: str | None = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """`indices [sparse_dim, nnz]` and `values [nnz, *dense dims]`, kept as given."""
    if isinstance(values, list | tuple) and not values and shape is not None:
        values = to_array(values).reshape(0, *_sizes(shape)[len(indices) :])  # shows no blocks
    stored = _values(values, dtype, place, stop_gradient)
    coordinates, index_dtype = _integers("indices", indices, stored.device)
    if coordinates.ndim != 2 or not len(coordinates) or stored.shape[:1] != coordinates.shape[1:]:
        raise ValueError(
            f"indices must be [sparse_dim, nnz] and values [nnz, ...], "
            f"not {coordinates.shape} and {stored.shape}"
        )
    dims, needed = len(coordinates), [_span(along) for along in coordinates]
    sizes = [*needed, *stored.shape[1:]] if shape is None else _sizes(shape)
    if len(sizes) < dims or sizes[dims:] != stored.shape[1:]:
        raise ValueError(f"shape {sizes} is not {dims} sparse dims and then {stored.shape[1:]}")
    if any(need > size for need, size in zip(needed, sizes, strict=False)):
        raise ValueError(f"the indices need a shape of {needed} or more, not {sizes[:dims]}")
    return SparseTensor(Pattern.listing(coordinates, sizes[:dims]), stored, "coo", index_dtype)


def sparse_csr_tensor(
    crows: Any,
    cols: Any,
    values: Any,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    place: str | None = None,
    stop_gradient: bool = True,
) -> SparseTensor:
    """`[R, C]` or `[B, R, C]`. `crows` joins B runs of R + 1 pointers, each starting at 0."""
    stored = _values(values, dtype, place, stop_gradient)
    pointers, pointer_dtype = _integers("crows", crows, stored.device)
    columns, column_dtype = _integers("cols", cols, stored.device)
    if pointers.ndim != 1 or columns.ndim != 1 or stored.shape != columns.shape:
        raise ValueError(
            f"crows, cols and values must be 1-D, with a value for each column, "
            f"not {pointers.shape}, {columns.shape} and {stored.shape}"
        )
    sizes = _smallest_csr_shape(pointers, columns) if shape is None else _sizes(shape)
    if len(sizes) not in (2, 3):
        raise ValueError(f"a CSR tensor has 2 or 3 dims, not shape {sizes}")
    batches, height, width = (1, *sizes)[-3:]
    if len(pointers) != batches * (height + 1):
        raise ValueError(f"shape {sizes} needs {batches * (height + 1)} crows, not {len(pointers)}")
    runs = pointers.reshape(batches, height + 1).astype(np.int64)
    lengths = np.diff(runs)
    if runs[:, 0].any() or (lengths < 0).any() or sum(runs[:, -1].tolist()) != len(columns):
        raise ValueError(f"crows must rise from 0 in each batch, by {len(columns)} entries in all")
    if _span(columns) > width:
        raise ValueError(f"cols reach {_span(columns) - 1}, but shape {sizes} has {width} columns")
    bounds = kernels.zeros((lengths.size + 1,), np.int64, lengths)
    bounds[1:] = lengths.ravel().cumsum()
    rows = kernels.run_numbers(bounds, len(columns))
    flat = Pattern.listing([rows, columns], (lengths.size, width))
    index_dtype = np.promote_types(pointer_dtype, column_dtype) if len(columns) else pointer_dtype
    index_dtype = index_dtype if index_dtype.kind in "iu" else np.dtype(np.int64)
    return SparseTensor(Pattern(flat.keys, sizes, flat.canonical), stored, "csr", index_dtype)


def from_scipy(matrix: Any, place: str | None = None, stop_gradient: bool = True) -> SparseTensor:
    """A copy of a SciPy sparse array or matrix: CSR stays CSR, and other formats become COO."""
    if not hasattr(matrix, "tocoo"):
        raise TypeError(f"expected a SciPy sparse array or matrix, not {type(matrix).__name__}")
    options = (matrix.shape, None, place, stop_gradient)
    if matrix.format == "csr" and matrix.ndim == 2:
        used = slice(matrix.indptr[-1])  # SciPy may keep spare room
        return sparse_csr_tensor(matrix.indptr, matrix.indices[used], matrix.data[used], *options)
    matrix = matrix.tocoo()
    return sparse_coo_tensor(np.array(matrix.coords), matrix.data, *options)


def from_dense(x: Tensor, sparse_dim: int) -> SparseTensor:
    if not 1 <= sparse_dim <= x.ndim:
        raise ValueError(f"sparse_dim must be from 1 to {x.ndim}, not {sparse_dim}")
    occupied = np.any(x.array != 0, axis=tuple(range(sparse_dim, x.ndim)))
    pattern = Pattern(np.flatnonzero(occupied), x.shape[:sparse_dim])
    return SparseTensor(pattern, take(x, tuple(pattern.coordinates)))


def _integers(name: str, data: Any, device: str) -> tuple[Array, np.dtype[Any]]:
    """`data` as signed integers from 0 up, and the type that it came in."""
    array = to_array(data, None, device)
    if array.size == 0 and not hasattr(data, "dtype"):  # an empty list has no type of its own
        array = array.astype(np.int64)
    if array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    signed = array.astype(np.int64) if array.dtype.kind == "u" else array
    if signed.size and signed.min() < 0:
        raise ValueError(f"{name} must not be negative, but has {signed.min()}")
    return signed, array.dtype


def _sizes(shape: Any) -> list[int]:
    sizes, _ = _integers("shape", shape, "cpu")
    if sizes.ndim != 1:
        raise ValueError(f"shape must be a list of sizes, not {shape!r}")
    return list(sizes.tolist())


def _span(indices: Array) -> int:
    return int(indices.max()) + 1 if indices.size else 0


def _smallest_csr_shape(pointers: Array, columns: Array) -> list[int]:
    """A fall starts a batch. One that follows an empty batch shows no fall, hence the gcd."""
    falls = np.flatnonzero(pointers[1:] < pointers[:-1]) + 1
    run = max(math.gcd(len(pointers), *falls.tolist()), 1)
    return [*([len(pointers) // run] if len(falls) else []), run - 1, _span(columns)]


def _values(values: Any, dtype: DTypeLike | None, place: str | None, stop_gradient: bool) -> Tensor:
    if isinstance(values, Tensor) and not values.stop_gradient and not stop_gradient:
        return values.to(place, dtype)
    return tensor(values, not stop_gradient, place, dtype)
