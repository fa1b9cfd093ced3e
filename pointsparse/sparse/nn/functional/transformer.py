"""Attention over a sparse set of (query, key) pairs."""

import math

from pointsparse.core.ops import as_rows
from pointsparse.core.tensor import Tensor, as_tensor, require_one_device, to_array
from pointsparse.kernels import Array
from pointsparse.sparse.nn.functional.activation import softmax
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.products import matmul, sample
from pointsparse.sparse.tensor import SparseTensor, canonical


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sparse_mask: SparseTensor,
    key_padding_mask: Tensor | None = None,
    attn_mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`softmax(Q @ K.T / sqrt(D)) @ V` for `[B, H, L, D]`, over the allowed pairs.

    A pair is allowed if it is stored in `sparse_mask [B * H, L, L]`, and is not zero in
    `key_padding_mask [B, L]` or `attn_mask [L, L]`. A query with no allowed key gives zeros.
    """
    sparse_mask = canonical(sparse_mask)
    query, key, value = (as_tensor(x, sparse_mask.device) for x in (query, key, value))
    require_one_device(query, sparse_mask)
    if query.ndim != 4 or not query.shape == key.shape == value.shape:
        shapes = f"{query.shape}, {key.shape} and {value.shape}"
        raise ValueError(f"query, key and value must share a shape [B, H, L, D], not {shapes}")
    batch, heads, length, depth = query.shape
    pattern, wanted = sparse_mask.pattern, (batch * heads, length, length)
    if not sparse_mask.shape == pattern.shape == wanted:
        raise ValueError(f"sparse_mask must have sparse dims {wanted}, not {sparse_mask.shape}")
    if key_padding_mask is not None:
        head, _, column = pattern.coordinates
        switches = _switches("key_padding_mask", key_padding_mask, (batch, length), query.device)
        pattern = Pattern(pattern.keys[switches[head // heads, column]], wanted)
    if attn_mask is not None:
        _, row, column = pattern.coordinates
        switches = _switches("attn_mask", attn_mask, (length, length), query.device)
        pattern = Pattern(pattern.keys[switches[row, column]], wanted)
    scores = sample(pattern, as_rows(query), as_rows(key)) / math.sqrt(depth or 1)
    weights = softmax(SparseTensor(pattern, scores))
    return matmul(weights, value.reshape((batch * heads, length, depth))).reshape(query.shape)


def _switches(name: str, mask: Tensor, shape: tuple[int, int], device: str) -> Array:
    switches = to_array(mask, None, device).astype(bool)
    if switches.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {switches.shape}")
    return switches
