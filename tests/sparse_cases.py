"""Random sparse operands beside their dense twins, and one check for every operation."""

from dataclasses import dataclass

import numpy as np

import pointsparse as ps

S = ps.sparse
FORMS = ["coo", "messy coo", "hybrid", "csr", "messy csr", "batched csr", "empty coo", "empty csr"]


@dataclass
class Operand:
    tensor: object
    dense: np.ndarray
    stored: np.ndarray | None = None  # bool over the sparse dims; None for a dense tensor

    @property
    def mask(self):
        """`stored`, spread over the dense dims."""
        if self.stored is None:
            return np.ones(self.dense.shape, bool)
        extra = (1,) * (self.dense.ndim - self.stored.ndim)
        return np.broadcast_to(self.stored.reshape(self.stored.shape + extra), self.dense.shape)


def dense_operand(rng, shape):
    array = rng.standard_normal(shape)
    return Operand(ps.tensor(array, requires_grad=True), array)


def shape_for(form, rng):
    dims = {"hybrid": rng.integers(2, 5), "batched csr": 3}.get(form)
    return tuple(rng.integers(1, 6, dims or (2 if "csr" in form else rng.integers(1, 5))).tolist())


def operand(form, rng, shape=None, low=-2, high=2, dense_dims=None, density=None):
    """Messy forms are shuffled, and store some coordinates as two parts."""
    shape = shape or shape_for(form, rng)
    dims = len(shape) - (dense_dims or (form == "hybrid") * max(len(shape) - 2, 1))
    density = 0 if "empty" in form else density or rng.choice([0.2, 0.5, 0.9])
    stored = rng.random(shape[:dims]) < density
    dense = np.zeros(shape)
    dense[stored] = values = rng.uniform(low, high, (stored.sum(), *shape[dims:]))
    coordinates = np.argwhere(stored)
    if "messy" in form or form == "hybrid":
        split = rng.random(len(values)) < 0.4
        values[split] /= 2
        order = rng.permutation(len(values) + split.sum())
        coordinates, values = (np.concatenate([a, a[split]])[order] for a in (coordinates, values))
    if "csr" not in form:
        return Operand(
            S.sparse_coo_tensor(coordinates.T, values, shape, None, None, False), dense, stored
        )
    rows = np.ravel_multi_index(coordinates.T[:-1], shape[:-1])
    lengths = np.bincount(rows, minlength=np.prod(shape[:-1])).reshape(-1, shape[-2])
    crows, order = (
        np.pad(lengths.cumsum(1), [(0, 0), (1, 0)]).ravel(),
        np.argsort(rows, kind="stable"),
    )
    x = S.sparse_csr_tensor(
        crows, coordinates[order, -1], values[order], shape, stop_gradient=False
    )
    return Operand(x, dense, stored)


def coordinates_of(x):
    """`[nnz, dims]`, read through the public methods."""
    if x.is_sparse_coo():
        return x.indices().numpy().T
    runs = x.crows().numpy().reshape(-1, x.shape[-2] + 1)
    assert not runs[:, 0].any()
    rows = np.argwhere(np.ones(x.shape[:-1])).repeat(np.diff(runs).ravel(), axis=0)
    return np.column_stack([rows, x.cols().numpy()])


def check(ours, reference, operands, stored=None, layout=None):
    """Values against dense NumPy, the pattern against `stored`, and gradients numerically."""
    before = [x.tensor.to_dense().numpy() for x in operands]
    y, expected = ours(*(x.tensor for x in operands)), reference(*(x.dense for x in operands))
    assert (y.shape, y.dtype) == (expected.shape, np.float64)
    result = Operand(y, expected, stored)
    if stored is None:
        assert not y.is_sparse()
    else:
        assert y.layout == (layout or operands[0].tensor.layout)
        np.testing.assert_array_equal(coordinates_of(y), np.argwhere(stored))  # sorted, no repeats
    expected = np.where(result.mask, expected, 0)
    np.testing.assert_allclose(y.to_dense().numpy(), expected, rtol=1e-10, atol=1e-12)

    rng = np.random.default_rng(1)
    weights = rng.standard_normal(expected.shape)
    y.to_dense().backward(weights)
    for position, x in enumerate(operands):
        np.testing.assert_array_equal(x.tensor.to_dense().numpy(), before[position])
        if x.stored is not None:
            assert x.tensor.grad.layout == x.tensor.layout
            np.testing.assert_array_equal(coordinates_of(x.tensor.grad), np.argwhere(x.stored))
        direction, sides = rng.standard_normal(x.dense.shape) * x.mask, []
        for step in 1e-6, -1e-6:
            moved = [t.dense + step * direction if t is x else t.dense for t in operands]
            sides.append((reference(*moved) * weights)[result.mask].sum())
        slope = (x.tensor.grad.to_dense().numpy() * direction).sum()
        np.testing.assert_allclose(slope, (sides[0] - sides[1]) / 2e-6, rtol=1e-5, atol=1e-7)
