import operator

import numpy as np
import pytest
from sparse_cases import FORMS, S, check, coordinates_of, dense_operand, operand, shape_for

import pointsparse as ps

F = S.nn.functional
NAMES = "sin tan asin atan sinh tanh asinh atanh square log1p abs neg expm1 deg2rad rad2deg"
UNARY = {
    getattr(S, name): getattr(np, {"neg": "negative"}.get(name, name)) for name in NAMES.split()
} | {
    F.relu: lambda x: np.maximum(x, 0),
    S.nn.ReLU6(): lambda x: np.clip(x, 0, 6),
    S.nn.LeakyReLU(0.3): lambda x: np.maximum(x, 0.3 * x),
    (lambda x: S.sqrt(abs(x))): lambda x: np.sqrt(abs(x)),
    (lambda x: F.relu6(10 * x)): lambda x: np.clip(10 * x, 0, 6),
    (lambda x: -(x**3) / 0.1): lambda x: -(x**3) / 0.1,
    (lambda x: S.pow(x, 0)): lambda x: x**0,
}


def vector(values, stop_gradient=True):
    return S.sparse_coo_tensor([range(len(values))], values, stop_gradient=stop_gradient)


@pytest.mark.parametrize("form", FORMS)
def test_unary(form, draws):
    for ours, reference in UNARY.items():
        x = operand(form, draws, low=-0.9, high=0.9)
        check(ours, reference, [x], x.stored)


def test_float32_stays_float32():
    for ours in UNARY:
        x = vector([0.5, -0.25], stop_gradient=False)
        y = ours(x)
        y.backward()
        assert y.dtype == x.grad.dtype == np.float32
    assert (x * np.float64(0.1)).dtype == S.pow(x, np.float64(2)).dtype == np.float32
    assert (x + S.cast(x, value_dtype="float64")).dtype == np.float64


@pytest.mark.filterwarnings("error")
def test_outside_the_domain_is_nan_without_a_warning():
    x = vector([-2.0, 0.5], stop_gradient=False)
    for y in S.sqrt(x), S.asin(x), S.atanh(x), S.log1p(x), S.pow(x, 0.5):
        y.backward()
        assert S.isnan(y).values().numpy().tolist() == [True, False]


@pytest.mark.parametrize(
    ("function", "slopes"),
    [
        (S.abs, [0, 1]),
        (F.relu, [0, 1]),
        (F.relu6, [0, 0]),
        (F.leaky_relu, [1, 1]),
        (lambda x: x**0, [0, 0]),
    ],
)
def test_slopes_at_corners(function, slopes):
    x = vector([0.0, 6.0], stop_gradient=False)
    function(x).backward()
    assert x.grad.values().numpy().tolist() == slopes


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul])
@pytest.mark.parametrize("form", FORMS)
def test_binary_stores_the_union(form, operation, draws):
    shape = shape_for(form, draws)
    x, y = operand(form.removeprefix("empty "), draws, shape), operand(form, draws, shape)
    check(operation, operation, [x, y] if draws.random() < 0.5 else [y, x], x.stored | y.stored)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_divide_stores_every_position(form, draws):
    shape = shape_for(form, draws)
    x, y = operand(form, draws, shape), operand(form, draws, shape)
    quotient = x.tensor / y.tensor
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(quotient.to_dense().numpy(), x.dense / y.dense)
    assert quotient.nnz() == x.stored.size
    full = operand(form.removeprefix("empty "), draws, shape, low=1, density=1)
    check(S.divide, np.divide, [x, full], full.stored)


def test_adding_a_vector_touches_only_stored_blocks(draws):
    x = operand("hybrid", draws)
    check(S.add, np.add, [x, dense_operand(draws, x.dense.shape[-1:])], x.stored)


def test_zero_results_stay_stored_and_keep_the_kernel_maps():
    x, twin = vector([1.0, 2.0]), vector([1.0, 2.0])
    assert (x - twin).values().numpy().tolist() == [0, 0]
    assert (x - twin).pattern is x.pattern


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float16"])
def test_other_dtypes_are_exact(dtype):
    big = 2**62 + 1 if dtype == "int64" else 50
    x = S.sparse_coo_tensor([[2, 0, 2]], np.array([big, 3, 1], dtype), [4])
    y = S.sparse_coo_tensor([[1, 2]], np.array([5, -1], dtype), [4])
    for got, want in (x + y, [3, 5, big, 0]), (x * y, [0, 0, -big - 1, 0]), (y * 3, [0, 15, -3, 0]):
        assert (got.dtype, got.to_dense().numpy().tolist()) == (dtype, want)


def test_cast(draws):
    x = operand("messy csr", draws, low=-5, high=5)
    y = S.cast(x.tensor, "int32", "int32")
    assert y.crows().dtype == y.cols().dtype == y.dtype == np.int32
    np.testing.assert_array_equal(y.to_dense().numpy(), np.trunc(x.dense))
    np.testing.assert_array_equal(coordinates_of(y), np.argwhere(x.stored))
    assert S.cast(x.tensor, value_dtype="bool").values().numpy().all()
    assert S.deg2rad(y).dtype == np.float32
    S.cast(x.tensor, value_dtype="float16").to_dense().backward()
    assert x.tensor.grad.dtype == np.float64
    np.testing.assert_array_equal(x.tensor.grad.to_dense().numpy(), x.stored)


def dense_softmax(x, mask, axis):
    odds = np.exp(x) * mask
    return odds / np.maximum(odds.sum(axis, keepdims=True), 1e-300)


@pytest.mark.parametrize("form", FORMS)
def test_softmax(form, draws):
    shape = shape_for(form, draws)
    for axis in [-1, len(shape) - 1] if "csr" in form else range(-len(shape), 0):
        x = operand(form, draws, shape)
        check(
            S.nn.Softmax(axis),
            lambda a, x=x, axis=axis: dense_softmax(a, x.mask, axis),
            [x],
            x.stored,
        )


def test_softmax_is_stable_and_counts_stored_zeros():
    x = S.sparse_csr_tensor([0, 2, 2, 4], [0, 1, 0, 2], [1e4, 1e4, 0, np.log(3)], dtype="float32")
    np.testing.assert_allclose(F.softmax(x).values().numpy(), [0.5, 0.5, 0.25, 0.75], rtol=1e-6)
    assert isinstance(S.ReLU()(x), ps.sparse.SparseTensor)
