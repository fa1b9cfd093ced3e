"""Activations of stored values. A clipped entry stays stored."""

from pointsparse.nn import functional as dense
from pointsparse.sparse.tensor import SparseCooTensor


def relu(x: SparseCooTensor, name: str | None = None) -> SparseCooTensor:
    x = x.coalesce()
    return x.with_values(dense.relu(x.values()))
