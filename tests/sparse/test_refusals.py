import numpy as np
import pytest

import pointsparse as ps

S, nn, F = ps.sparse, ps.sparse.nn, ps.sparse.nn.functional
coo, csr = S.sparse_coo_tensor, S.sparse_csr_tensor


def ones(*shape):
    return ps.tensor(np.ones(shape), requires_grad=True)


COO, CSR, HYBRID = (
    ones(2, 3).to_sparse_coo(2),
    ones(2, 3).to_sparse_csr(),
    ones(2, 3).to_sparse_coo(1),
)
VOLUME, QKV = ones(1, 4, 4, 4, 2).to_sparse_coo(4), [ones(1, 2, 3, 4)] * 3
PAIRS, VAST = ones(2, 3, 3).to_sparse_csr(), coo([[2**40], [1]], [1.0])

VALUE_ERRORS = [
    (lambda: coo([[-1]], [1.0]), "negative"),
    (lambda: coo(np.uint64([[2**63]]), [1.0]), "negative"),
    (lambda: coo([[2]], [1.0], [2]), "need a shape of"),
    (lambda: coo([[0, 1]], [1.0]), "nnz"),
    (lambda: coo([0, 1], [1.0, 2.0]), "sparse_dim"),
    (lambda: coo([[0]], [[1.0, 2.0]], [2, 3]), "sparse dims and then"),
    (lambda: coo([[0], [0]], [1.0], [2]), "sparse dims and then"),
    (lambda: coo([[0]], [1.0], [-1]), "shape"),
    (lambda: coo([[0], [0]], [1.0], [2**40, 2**40]), "2\\*\\*63"),
    (lambda: coo([[0]], [1.0], place="tpu"), "device"),
    (lambda: csr([0, 1], [0], [1.0], [2, 2]), "needs 3 crows"),
    (lambda: csr([1, 1], [0], [1.0], [1, 2]), "rise from 0"),
    (lambda: csr([0, 2, 1], [0], [1.0], [2, 2]), "rise from 0"),
    (lambda: csr([0, 2], [0], [1.0], [1, 2]), "rise from 0"),
    (lambda: csr([0, 1, 1, 2], [0, 0], [1.0, 1.0], [2, 1, 2]), "rise from 0"),
    (lambda: csr([], [], []), "crows"),
    (lambda: csr([0, 1], [2], [1.0], [1, 2]), "cols reach 2"),
    (lambda: csr([0, 1], [-1], [1.0], [1, 2]), "negative"),
    (lambda: csr([0, 1], [0], [[1.0]]), "1-D"),
    (lambda: csr([0, 1], [0], [1.0], [1, 1, 1, 1]), "2 or 3 dims"),
    (lambda: ones(3).to_sparse_csr(), "2 or 3 dims"),
    (lambda: ones(3).to_sparse_coo(2), "sparse_dim"),
    (lambda: HYBRID.to_sparse_csr(), "none of them dense"),
    (lambda: CSR.to_sparse_csr(), "is for COO"),
    (lambda: VAST.to_sparse_csr(), "use COO"),
    (lambda: CSR.indices(), "is for COO"),
    (lambda: COO.crows(), "is for CSR"),
    (lambda: COO.cols(), "is for CSR"),
    (lambda: S.coalesce(CSR), "is for COO"),
    (lambda: COO.with_values(ones(5)), "6 entries"),
    (lambda: COO.backward(ones(2, 3)), "mask_as"),
    (lambda: COO.backward(coo([[0], [0]], [1.0], [2, 3])), "this pattern"),
    (lambda: HYBRID.to_scipy(), "hybrid"),
    (lambda: S.cast(VAST, "int32"), "do not fit"),
    (lambda: COO + CSR, "one layout"),
    (lambda: COO - HYBRID, "one layout"),
    (lambda: COO * ones(1, 3).to_sparse_coo(2), "one layout and shape"),
    (lambda: COO + ones(3), "hybrid"),
    (lambda: HYBRID + ones(2), "dense vector"),
    (lambda: VAST / VAST, "divide stores every position"),
    (lambda: S.mv(COO, ones(2)), "mv takes"),
    (lambda: COO @ ones(2, 3), "a product takes"),
    (lambda: PAIRS @ ones(1, 3, 3), "a product takes"),
    (lambda: PAIRS @ ones(3, 3), "a product takes"),
    (lambda: HYBRID @ ones(3, 3), "hybrid"),
    (lambda: PAIRS @ PAIRS.to_sparse_coo(3), "one layout"),
    (lambda: S.masked_matmul(ones(2, 4), ones(4, 2), CSR), "mask"),
    (lambda: S.addmm(ones(1, 3), COO, ones(3, 3)), "input must be"),
    (lambda: S.addmm(COO, COO, ones(3, 3)), "input must be dense"),
    (lambda: S.pca_lowrank(COO, q=3), "q must be"),
    (lambda: S.pca_lowrank(COO, niter=-1), "niter"),
    (lambda: S.pca_lowrank(PAIRS), "matrix"),
    (lambda: S.reshape(COO, [4, -1]), "cannot reshape"),
    (lambda: S.reshape(COO, [-1, -1, 6]), "cannot reshape"),
    (lambda: S.reshape(COO, [2, 3, 0]), "cannot reshape"),
    (lambda: S.reshape(HYBRID, [3, 2]), "dense"),
    (lambda: S.reshape(coo([[3]], np.zeros((1, 0))), [1, 0]), "cannot reshape"),
    (lambda: setattr(ones(2), "grad", ones(1)), "gradient has shape"),
    (lambda: S.reshape(CSR, [6]), "2 or 3 dims"),
    (lambda: S.transpose(COO, [0]), "all 2 dims"),
    (lambda: S.transpose(COO, [0, -2]), "repeated"),
    (lambda: S.transpose(HYBRID, [1, 0]), "no dense one"),
    (lambda: S.sum(COO, 2), "out of bounds"),
    (lambda: S.slice(COO, [0], [0, 1], [1]), "as many"),
    (lambda: S.slice(COO, [-3], [0], [1]), "out of bounds"),
    (lambda: S.mask_as(ones(3, 2), COO), "one shape"),
    (lambda: S.concat([HYBRID, HYBRID], 0), "is sparse"),
    (lambda: S.concat([HYBRID, VOLUME]), "equal sparse dims"),
    (lambda: F.softmax(CSR, 0), "last axis"),
    (lambda: F.softmax(COO, 2), "out of bounds"),
    (lambda: F.attention(*QKV, CSR), "sparse_mask"),
    (lambda: F.attention(ones(1, 2, 3, 5), *QKV[1:], PAIRS), "share a shape"),
    (lambda: F.attention(*QKV, PAIRS, ones(3)), "key_padding_mask"),
    (lambda: F.attention(*QKV, PAIRS, None, ones(1, 3)), "attn_mask"),
    (lambda: F.max_pool3d(VOLUME, 2, data_format="NCDHW"), "data_format"),
    (lambda: F.max_pool3d(VOLUME, 5), "does not fit"),
    (lambda: F.avg_pool3d(COO, 2), "4 sparse dims"),
    (lambda: F.global_max_pool(COO), "one dense dim"),
    (lambda: nn.InverseConv3D(2, 2, 2, 2)(VOLUME, VOLUME), "does not lead"),
    (lambda: nn.Conv2D(2, 2, 3)(VOLUME), "3 sparse dims"),
    (lambda: nn.Conv3D(2, 2, 3, groups=2), "groups"),
    (lambda: nn.Conv3D(2, 2, 3, padding_mode="reflect"), "padding_mode"),
    (lambda: nn.Conv3D(2, 2, 3, bias_attr="zeros"), "bias_attr"),
    (lambda: nn.Conv3D(2, 2, (3, 3)), "kernel_size"),
    (lambda: nn.SubmConv3D(2, 2, 3, backend="fast"), "backend"),
    (lambda: nn.MaxPool3D(2, return_mask=True), "return_mask"),
    (lambda: nn.BatchNorm(2, data_format="NCHW"), "data_format"),
    (lambda: nn.SyncBatchNorm(2, data_format="CHW"), "data_format"),
    (lambda: nn.BatchNorm(3)(VOLUME), "3 channels"),
    (lambda: nn.BatchNorm(3)(COO), "one dense dim"),
    (lambda: ps.gradcheck(ps.sin, ps.tensor([1.0], True)), "float64"),
    (lambda: ps.gradcheck(ps.sin, ones(1).detach()), "nothing to check"),
]
TYPE_ERRORS = [
    (lambda: coo([[0.0]], [1.0]), "integers"),
    (lambda: coo([[True]], [1.0]), "integers"),
    (lambda: csr([0, 1], [0.0], [1.0]), "integers"),
    (lambda: coo([[0]], ["a"]), "real numbers"),
    (lambda: coo([[0]], [1], stop_gradient=False), "only float"),
    (lambda: COO.numpy(), "to_dense"),
    (lambda: np.asarray(CSR), "to_dense"),
    (lambda: ones(2, 3) * COO, "to_dense"),
    (lambda: S.sin(ones(2)), "sparse tensor"),
    (lambda: S.subtract(COO, 1.0), "sparse tensor"),
    (lambda: S.cast(COO, "float32"), "integer type"),
    (lambda: S.cast(COO, None, "int64") @ ones(3, 1), "float32 or float64"),
    (lambda: S.cast(COO, None, "complex64"), "real numbers"),
    (lambda: nn.BatchNorm(1)(coo([[0]], np.float16([[1]]))), "float32 or float64"),
    (lambda: F.conv3d(VOLUME, np.ones((1, 1, 1, 2, 2))), "not ndarray"),
    (lambda: S.from_scipy(np.ones((2, 2))), "SciPy"),
    (lambda: ps.Function.apply(COO), "values"),
]


@pytest.mark.parametrize(
    ("error", "call", "message"),
    [(ValueError, *case) for case in VALUE_ERRORS] + [(TypeError, *case) for case in TYPE_ERRORS],
)
def test_refusal(error, call, message):
    with pytest.raises(error, match=message):
        call()
