"""COO and CSR tensors, with the names and meanings of `paddle.sparse`."""

import sys

from pointsparse.sparse import nn
from pointsparse.sparse.binary import add, divide, multiply, subtract
from pointsparse.sparse.creation import from_scipy, sparse_coo_tensor, sparse_csr_tensor
from pointsparse.sparse.nn import ReLU, functional
from pointsparse.sparse.pca import pca_lowrank
from pointsparse.sparse.products import addmm, masked_matmul, matmul, mv
from pointsparse.sparse.structure import (
    coalesce,
    concat,
    is_same_shape,
    mask_as,
    reshape,
    slice,
    sum,
    transpose,
)
from pointsparse.sparse.tensor import SparseTensor
from pointsparse.sparse.unary import (
    abs,
    asin,
    asinh,
    atan,
    atanh,
    cast,
    deg2rad,
    expm1,
    isnan,
    log1p,
    neg,
    pow,
    rad2deg,
    sin,
    sinh,
    sqrt,
    square,
    tan,
    tanh,
)

# With `ReLU`, these are Paddle's earliest spellings.
layer = sys.modules[f"{__name__}.layer"] = nn
sys.modules[f"{__name__}.functional"] = functional

__all__ = [
    "ReLU",
    "SparseTensor",
    "abs",
    "add",
    "addmm",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cast",
    "coalesce",
    "concat",
    "deg2rad",
    "divide",
    "expm1",
    "from_scipy",
    "functional",
    "is_same_shape",
    "isnan",
    "layer",
    "log1p",
    "mask_as",
    "masked_matmul",
    "matmul",
    "multiply",
    "mv",
    "neg",
    "nn",
    "pca_lowrank",
    "pow",
    "rad2deg",
    "reshape",
    "sin",
    "sinh",
    "slice",
    "sparse_coo_tensor",
    "sparse_csr_tensor",
    "sqrt",
    "square",
    "subtract",
    "sum",
    "tan",
    "tanh",
    "transpose",
]
