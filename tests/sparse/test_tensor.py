import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
from sparse_cases import S, coordinates_of, operand

import pointsparse as ps


def test_constructors_keep_entries_as_given():
    x = S.sparse_coo_tensor(np.int32([[2, 0, 2], [1, 0, 1]]), [1, 2, 3])
    assert (x.shape, x.dtype, x.nnz(), x.is_coalesced()) == ([3, 2], np.int64, 3, False)
    assert x.indices().numpy().tolist() == [[2, 0, 2], [1, 0, 1]]
    assert x.to_sparse_csr().crows().dtype == x.coalesce().indices().dtype == np.int32
    assert x.values() is x.non_zero_elements()
    y = S.sparse_csr_tensor((0, 2), ps.tensor([3, 1]), [1.0, 2.0])
    assert (y.shape, y.dtype, y.cols().numpy().tolist()) == ((1, 4), np.float32, [3, 1])
    empty = S.sparse_coo_tensor([[], []], [], [2, 2, 3], stop_gradient=False)
    empty.to_dense().backward()
    assert empty.grad.shape == [2, 2] + empty.shape[2:] == (2, 2, 3)  # noqa: RUF005


def test_the_earliest_spellings_can_be_imported():
    from pointsparse.sparse.functional import relu
    from pointsparse.sparse.layer import ReLU

    assert (relu, ReLU) == (S.nn.functional.relu, S.ReLU)


@pytest.mark.parametrize(
    ("crows", "shape"),
    [
        ([0, 1, 2], (2, 4)),
        ([0, 1, 1, 0, 0, 1], (2, 2, 4)),
        ([0, 0, 0, 0, 1, 1, 0, 1, 1], (3, 2, 4)),
    ],
)
def test_a_fall_in_crows_starts_a_batch(crows, shape):
    x = S.sparse_csr_tensor(crows, [3, 0], [1.0, 2.0])
    assert (x.shape, x.sparse_dim(), x.crows().numpy().tolist()) == (shape, 2, crows)


def test_a_tensor_shares_no_memory_with_its_inputs():
    indices, values = np.array([[0, 1]]), np.ones(2)
    x = S.sparse_coo_tensor(indices, values)
    indices[:], values[:] = 0, 9
    np.asarray(x.indices())[:] = 7
    assert x.to_dense().numpy().tolist() == [1, 1]


def test_indices_widen_rather_than_overflow():
    x = S.sparse_coo_tensor(np.int32([[99_999], [99_999]]), [1.0])
    assert S.reshape(x, [-1]).indices().item() == 10**10 - 1
    assert S.reshape(x.to_sparse_csr(), [1, -1]).cols().item() == 10**10 - 1


def test_stop_gradient_detaches_without_touching_the_callers_values():
    values = ps.tensor([1.0, 2.0], requires_grad=True)
    assert S.sparse_coo_tensor([[0, 0]], values).stop_gradient
    x = S.sparse_coo_tensor([[0, 0]], values, dtype="float64", stop_gradient=False)
    S.square(x).backward()
    assert values.grad.numpy().tolist() == [6, 6]
    S.sparse_coo_tensor([[0, 1]], values, stop_gradient=False).stop_gradient = True
    assert not values.stop_gradient


def test_backward_takes_a_sparse_gradient_in_any_order_and_accumulates():
    x = S.sparse_coo_tensor([[3, 1, 3]], [1.0, 5.0, 2.0], stop_gradient=False)
    for _ in range(2):
        S.square(x).backward(S.sparse_coo_tensor([[3, 1]], [10.0, 1.0]))
    assert x.grad.to_dense().numpy().tolist() == [0, 20, 0, 120]


def test_retain_grads_and_no_grad():
    x = S.sparse_coo_tensor([[0]], [2.0], stop_gradient=False)
    y = x * 3
    y.retain_grads()
    S.square(y).backward()
    assert y.grad.values().item() == 12
    with ps.no_grad():
        assert all(
            y.stop_gradient for y in (S.sin(x), S.reshape(x, [1, 1]), x.coalesce(), S.sum(x))
        )
    S.reshape(x, [1, 1]).values().set_value([9])
    assert x.values().item() == 2


def test_repr():
    x = S.sparse_coo_tensor([range(8), range(8)], np.arange(8.0), [10**6, 10**6])
    assert repr(x).splitlines()[:2] == [
        "SparseTensor(coo, shape=[1000000, 1000000], dtype=float64, nnz=8, device=cpu, "
        "stop_gradient=True,",
        "  [0, 0]: 0.,",
    ]
    assert repr(x.to_sparse_csr()).endswith("[5, 5]: 5.,\n  ... 2 more)")
    assert "[1]: [3, 4]" in repr(ps.tensor([[0, 0], [3, 4]]).to_sparse_coo(1))
    assert "nnz=0" in repr(ps.tensor(np.zeros((0, 3))).to_sparse_csr())
    assert "dense, shape=[2], dtype=int64, device=cpu" in repr(ps.tensor([1, 2]))


@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "lil", "dok", "dia"])
@pytest.mark.parametrize("kind", [scipy.sparse.coo_array, scipy.sparse.coo_matrix])
def test_exchange_with_scipy(kind, form, rng):
    dense = (rng.random((4, 6)) * (rng.random((4, 6)) < 0.4)).astype(np.float32)
    x = S.from_scipy(kind(dense).asformat(form))
    assert x.layout == x.to_scipy().format == ("csr" if form == "csr" else "coo")
    assert x.dtype == x.to_scipy().dtype == np.float32
    np.testing.assert_array_equal([x.to_dense(), x.to_scipy().toarray()], [dense, dense])


def test_dlpack_shares_memory_both_ways():
    array = np.zeros((2, 3))
    x = ps.from_dlpack(array)
    array[0, 0] = 1
    np.from_dlpack(x)[1, 1] = 2
    assert x.numpy().sum() == array.sum() == 3
    np.testing.assert_array_equal(ps.from_dlpack(array.T), array.T)
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(ps.tensor(array, requires_grad=True))


def test_tensors_and_layers_can_be_copied(rng):
    x, layer = operand("messy csr", rng), S.nn.SubmConv3D(2, 2, 3)
    twin = pickle.loads(pickle.dumps(S.sin(x.tensor).detach()))
    np.testing.assert_array_equal(coordinates_of(twin), np.argwhere(x.stored))
    clone = copy.deepcopy(layer)
    (clone.weight * layer.weight).backward()
    np.testing.assert_array_equal(clone.weight.grad, layer.weight)


class Scaled(ps.Function):
    def forward(self, x, y, power, error=0):
        self.saved = x, y, power, error
        return x**power * y

    def backward(self, gradient):
        x, y, power, error = self.saved
        return gradient * power * x ** (power - 1) * y, gradient * x**power * (1 + error)


def test_a_custom_function_passes_gradcheck_only_if_it_is_right(rng):
    x = operand("messy coo", rng, (3, 4), density=0.6).tensor
    y = ps.tensor(rng.random(x.coalesce().nnz()), requires_grad=True)

    def function(x, y, error):
        return x.with_values(Scaled.apply(x.values(), y, 3, error=error)), y.sum()

    assert ps.gradcheck(function, [x, y, 0])
    with pytest.raises(AssertionError, match=r"input 1, value \[\d+\]: backward gives"):
        ps.gradcheck(function, [x, y, 0.01])
    with pytest.raises(AssertionError, match="backward gives 0"):
        ps.gradcheck(lambda y: y.detach(), y)
    assert x.grad is y.grad is None


def test_gradcheck_reaches_the_weight_inside_a_layer():
    layer, x = ps.nn.Linear(2, 2).to(dtype="float64"), ps.tensor(np.ones((1, 2)))
    assert ps.gradcheck(lambda weight: layer(x), [layer.weight])
    with pytest.raises(AssertionError, match="backward gives"):
        ps.gradcheck(lambda weight: layer(x) + layer(x).detach(), [layer.weight])


def test_a_custom_function_cannot_corrupt_the_graph():
    class Careless(ps.Function):
        def forward(self, x, in_place):
            return np.negative(x, out=x if in_place else None)

        def backward(self, gradient):
            return gradient[:1]

    x = ps.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(ValueError, match="read-only"):
        Careless.apply(x, True)
    with pytest.raises(ValueError, match=r"Careless.backward returned shapes \[\(1,\)\]"):
        Careless.apply(x, False).backward()
