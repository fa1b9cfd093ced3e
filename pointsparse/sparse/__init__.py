"""Sparse tensors, after `paddle.sparse`."""

from pointsparse.sparse import nn
from pointsparse.sparse.creation import sparse_coo_tensor
from pointsparse.sparse.tensor import SparseCooTensor

__all__ = ["SparseCooTensor", "nn", "sparse_coo_tensor"]
