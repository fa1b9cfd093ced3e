import numpy as np
import pytest
import scipy.sparse
from sparse_cases import S, check, dense_operand, operand

import pointsparse as ps

F = S.nn.functional
CASES = [
    (form, batch)
    for form in ("coo", "messy coo", "empty coo", "csr", "messy csr", "empty csr")
    for batch in [(), (3,), (2, 3)][: 2 if "csr" in form else 3]
]


def reach(x, y):
    return x.stored.astype(int) @ y.stored > 0


@pytest.mark.parametrize(("form", "batch"), CASES)
def test_products(form, batch, draws):
    m, k, n = draws.integers(1, 7, 3).tolist()

    def sparse(*shape):
        return operand(form, draws, (*batch, *shape))

    def dense(*shape):
        return dense_operand(draws, (*batch, *shape))

    wide = draws.choice([1, 3, 9, 47, 70])
    check(S.matmul, np.matmul, [sparse(m, k), dense(k, wide)])
    x, y = sparse(m, k), operand(form.removeprefix("empty "), draws, (*batch, k, n))
    check(lambda a, b: a @ b, np.matmul, [x, y], reach(x, y))
    mask = sparse(m, n)
    operands, layout = [dense(m, wide), dense(wide, n)], mask.tensor.layout
    check(
        lambda a, b: S.masked_matmul(a, b, 0 * mask.tensor),
        np.matmul,
        operands,
        mask.stored,
        layout,
    )
    assert mask.tensor.grad is None
    operands = [dense(m, n), sparse(m, k), dense(k, n)]
    check(lambda *t: S.addmm(*t, 0.1, -3), lambda c, a, b: 0.1 * c - 3 * a @ b, operands)
    c, x, y = sparse(m, n), sparse(m, k), sparse(k, n)
    check(lambda *t: S.addmm(*t, beta=0), lambda c, a, b: a @ b, [c, x, y], c.stored | reach(x, y))
    if not batch:
        check(lambda a, v: a @ v, np.matmul, [sparse(m, k), dense(k)])


def test_a_long_float32_row_keeps_its_precision_in_mv():
    row = ps.tensor(np.full((1, 10**6), 0.1, np.float32)).to_sparse_csr()
    assert (row @ np.ones(10**6, np.float32)).item() == pytest.approx(1e5, rel=1e-6)


def test_a_sum_of_zero_stays_stored():
    x, y = ps.tensor([[1.0, -1.0]]).to_sparse_csr(), ps.tensor(np.ones((2, 1))).to_sparse_csr()
    assert ((x @ y).values().numpy().tolist(), (x @ y).dtype) == ([0], np.float32)


@pytest.mark.parametrize(("m", "k", "n"), [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_dims_of_size_zero(m, k, n):
    a, b = ps.tensor(np.ones((m, k)), True), ps.tensor(np.ones((k, n)), True)
    mask = ps.tensor(np.ones((m, n))).to_sparse_csr()
    for y in (
        a.to_sparse_csr() @ b,
        a.to_sparse_csr() @ b.to_sparse_csr(),
        S.masked_matmul(a, b, mask),
    ):
        y.backward()
        np.testing.assert_array_equal(y.to_dense().numpy(), np.zeros((m, n)))


def test_a_product_in_a_vast_shape_equals_the_small_one(draws):
    small, step = [operand("coo", draws, shape) for shape in ((2, 4, 5), (2, 5, 3))], 10**8
    vast = [
        S.sparse_coo_tensor(
            x.tensor.indices().numpy() * [[1], [step], [step]],
            x.tensor.values().numpy(),
            np.multiply(x.dense.shape, [1, step, step]),
            stop_gradient=False,
        )
        for x in small
    ]
    expected, product = small[0].tensor @ small[1].tensor, vast[0] @ vast[1]
    for y in expected, product:
        S.sin(y).backward()
    np.testing.assert_array_equal(
        product.indices(), expected.indices().numpy() * [[1], [step], [step]]
    )
    for got, want in (
        (product, expected),
        *((v.grad, s.tensor.grad) for v, s in zip(vast, small, strict=True)),
    ):
        np.testing.assert_allclose(got.values(), want.values())


def skewed(rng, size, entries):
    rows, columns = (size * rng.random((2, entries)) ** 3).astype(int)
    return scipy.sparse.csr_array((rng.random(entries) + 0.1, (rows, columns)), (size, size))


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_large_skewed_matrices_match_scipy_on_any_thread_count(layout, rng):
    size, results = 300_000, []  # wide enough for a second word at the top of the bitmap tree
    a, b, dense = skewed(rng, size, 60_000), skewed(rng, size, 50_000), rng.random((size, 5))
    for threads in 1, 2:
        ps.set_num_threads(threads)
        x, y = S.from_scipy(a.asformat(layout)), S.from_scipy(b.asformat(layout))
        for ours, theirs in (x @ y, a @ b), (x - 2 * y, a - 2 * b), (S.transpose(x, [1, 0]), a.T):
            ours, theirs = ours.to_scipy().tocsr(), theirs.tocsr().sorted_indices()
            np.testing.assert_array_equal(ours.indptr, theirs.indptr)
            np.testing.assert_array_equal(ours.indices, theirs.indices)
            np.testing.assert_allclose(ours.data, theirs.data, atol=1e-12)
            results.append(ours.data.tobytes())
        for operand_ in dense, dense[:, 0]:
            np.testing.assert_allclose(x @ operand_, a @ operand_)
            results.append((x @ operand_).numpy().tobytes())
    assert results[:5] == results[5:]


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("form", ["messy coo", "csr"])
def test_pca_matches_the_dense_svd(form, center, draws):
    x = operand(form, draws, tuple(draws.permutation([30, 9])), density=0.6)
    u, s, v = (part.numpy() for part in S.pca_lowrank(x.tensor, center=center))
    left, values, right = np.linalg.svd(x.dense - center * x.dense.mean(0), full_matrices=False)
    np.testing.assert_allclose(s, values[:6])
    np.testing.assert_allclose(u * s @ v.T, left[:, :6] * values[:6] @ right[:6], atol=1e-9)
    np.testing.assert_allclose([u.T @ u, v.T @ v], [np.eye(6)] * 2, atol=1e-9)


def test_pca_finds_the_leading_components_of_a_larger_matrix(rng):
    dense = (rng.random((300, 200)) < 0.1) * rng.random((300, 200)) * 0.8 ** np.arange(200)
    _, s, _ = S.pca_lowrank(ps.tensor(dense, dtype="float32").to_sparse_csr(), q=3)
    assert s.dtype == np.float32
    np.testing.assert_allclose(s, np.linalg.svdvals(dense - dense.mean(0))[:3], rtol=1e-4)


@pytest.mark.parametrize("switches", [False, True])
@pytest.mark.parametrize("form", ["messy csr", "empty csr"])
def test_attention(form, switches, draws):
    mask = operand(form, draws, (6, 5, 5), low=0, high=0)
    padding, causal = (draws.choice([0, -3.0, 1], shape) for shape in ((2, 5), (5, 5)))
    allowed = mask.stored.reshape(2, 3, 5, 5)
    if switches:
        allowed = allowed & (padding != 0)[:, None, None] & (causal != 0)

    def reference(q, k, v):
        odds = np.exp(q @ k.mT / 2) * allowed
        return odds / np.maximum(odds.sum(-1, keepdims=True), 1e-300) @ v

    masks = [mask.tensor, *([ps.tensor(padding), ps.tensor(causal)] if switches else [])]
    operands = [dense_operand(draws, (2, 3, 5, 4)) for _ in "qkv"]
    check(lambda *qkv: F.attention(*qkv, *masks), reference, operands)
