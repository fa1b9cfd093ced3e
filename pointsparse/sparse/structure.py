"""Operations that move, select or merge entries."""

import builtins
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from pointsparse import kernels
from pointsparse.core import ops
from pointsparse.core.tensor import (
    AnyLayout,
    Axes,
    Tensor,
    as_tensor,
    normalize_axes,
    require_one_device,
)
from pointsparse.sparse.binary import align
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseTensor, canonical


def coalesce(x: SparseTensor, name: str | None = None) -> SparseTensor:
    """Sort the entries of a COO tensor row-major and add up repeats. A zero sum stays stored."""
    return canonical(x).coalesce()


def is_same_shape(x: AnyLayout, y: AnyLayout) -> bool:
    return x.is_same_shape(y)


def reshape(x: SparseTensor, shape: Sequence[int], name: str | None = None) -> SparseTensor:
    """Row-major. One `-1` is inferred, and a `0` copies that dim. Dense dims stay as they are."""
    x, asked = canonical(x), _as_ints(shape)
    sizes = [x.shape[i] if size == 0 and i < x.ndim else size for i, size in enumerate(asked)]
    total, known = math.prod(x.shape), -math.prod(sizes)
    if sizes.count(-1) == 1 and known > 0:
        sizes[sizes.index(-1)] = total // known
    if min(sizes, default=-1) < 0 or math.prod(sizes) != total:
        raise ValueError(f"cannot reshape {x.shape} to {asked}")
    dims = len(sizes) - x.dense_dim()
    if dims < 1 or sizes[dims:] != x.values().shape[1:]:
        raise ValueError(f"{asked} must have sparse dims and then the dense {x.values().shape[1:]}")
    if math.prod(sizes[:dims]) != math.prod(x.pattern.shape):  # hidden above by an empty block
        raise ValueError(f"cannot reshape {x.shape} to {asked}")
    return x.like(Pattern(x.pattern.keys, sizes[:dims]), x.values())


def transpose(x: SparseTensor, perm: Sequence[int], name: str | None = None) -> SparseTensor:
    """`perm` names every dim, and leaves the dense ones in place."""
    x = canonical(x)
    axes, dims = normalize_axes(_as_ints(perm), x.ndim), len(x.pattern.shape)
    if len(axes) != x.ndim or axes[dims:] != tuple(range(dims, x.ndim)):
        raise ValueError(f"perm {list(axes)} must name all {x.ndim} dims, and move no dense one")
    pattern, order = x.pattern.permuted(axes[:dims])
    return x.like(pattern, ops.take(x.values(), (order,)))


def sum(
    x: SparseTensor,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    keepdim: bool = False,
    name: str | None = None,
) -> SparseTensor:
    """Stored wherever a stored entry contributes. bool and small integers sum to int64.

    A result with no sparse dim left gets a leading one of size 1, and CSR is padded to 2-D.
    """
    x = canonical(x)
    named = [] if axis is None else _as_ints(np.atleast_1d(axis))
    axes, dims = normalize_axes(named or None, x.ndim), len(x.pattern.shape)
    dtype = dtype or (x.dtype if x.dtype.kind == "f" else np.int64)
    values = x.values().astype(dtype)
    if dense_axes := [a - dims + 1 for a in axes if a >= dims]:
        values = values.sum(dense_axes, keepdim).astype(dtype)
    kept = [a for a in range(dims) if a not in axes]
    shape = [1 if a in axes else x.shape[a] for a in range(dims) if keepdim or a in kept]
    shape += [1] * ((2 if x.is_sparse_csr() else 1) - len(shape))
    coordinates = [np.zeros_like(x.pattern.keys), *(x.pattern.coordinates[a] for a in kept)]
    listed = Pattern.listing(coordinates, [1, *(x.shape[a] for a in kept)])
    return canonical(x.like(Pattern(listed.keys, shape, listed.canonical), values))


def slice(
    x: SparseTensor,
    axes: Sequence[int],
    starts: Sequence[int],
    ends: Sequence[int],
    name: str | None = None,
) -> SparseTensor:
    """As Python slices with step 1: bounds may be negative, too large, or select nothing."""
    x = canonical(x)
    axes, starts, ends = normalize_axes(_as_ints(axes), x.ndim), _as_ints(starts), _as_ints(ends)
    if not len(axes) == len(starts) == len(ends):
        raise ValueError(f"{len(axes)} axes need as many starts and ends: {starts} and {ends}")
    spans, dims = [range(size) for size in x.shape], len(x.pattern.shape)
    for axis, start, end in zip(axes, starts, ends, strict=True):
        spans[axis] = spans[axis][start:end]
    shape = [len(span) for span in spans[:dims]]
    first, sizes = kernels.move(np.array([[span.start for span in spans[:dims]], shape]), x.device)
    moved = x.pattern.coordinates - first[:, None]
    inside = np.flatnonzero(((moved >= 0) & (moved < sizes[:, None])).all(axis=0))
    blocks = (builtins.slice(span.start, span.stop) for span in spans[dims:])
    return x.like(Pattern.listing(moved[:, inside], shape), ops.take(x.values(), (inside, *blocks)))


def mask_as(x: Tensor, mask: SparseTensor, name: str | None = None) -> SparseTensor:
    """The dense `x` on the pattern of `mask`, whose values are ignored."""
    mask = canonical(mask)
    x = as_tensor(x, mask.device)
    require_one_device(x, mask)
    if x.shape != mask.shape:
        raise ValueError(f"mask_as needs one shape, not {x.shape} and {mask.shape}")
    return mask.with_values(ops.take(x, tuple(mask.pattern.coordinates)))


def concat(tensors: Sequence[SparseTensor], axis: int = -1) -> SparseTensor:
    """Join hybrid tensors along a dense dim, on the union of their patterns, with zeros in gaps."""
    parts = [canonical(x) for x in tensors]
    if not parts or len({(x.pattern.shape, x.dense_dim()) for x in parts}) > 1:
        raise ValueError(f"concat needs equal sparse dims, not shapes {[x.shape for x in parts]}")
    (axis,), dims = normalize_axes(axis, parts[0].ndim), len(parts[0].pattern.shape)
    if axis < dims:
        raise ValueError(f"concat joins dense dims, such as channels; axis {axis} is sparse")
    cover = functools.reduce(lambda x, y: align(x, y)[0], parts)
    values = [align(cover, x)[1].values() for x in parts]
    return cover.with_values(ops.concat(values, axis - dims + 1))


def _as_ints(values: Any) -> list[int]:
    return [operator.index(v.item() if isinstance(v, Tensor) else v) for v in values]
