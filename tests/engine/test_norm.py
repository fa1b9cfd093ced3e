import numpy as np
import pytest
from oracles import check_op

import pointsparse as ps


def as_sites(values):
    rows = len(values)
    indices = [[0] * rows, [0] * rows, list(range(rows))]
    shape = (1, 1, rows + 1, values.shape[1])
    return ps.sparse.sparse_coo_tensor(indices, values, shape, stop_gradient=values.stop_gradient)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("rows", [0, 1, 7, 90])
@pytest.mark.parametrize("sparse", [False, True])
def test_matches_dense_oracle(sparse, rows, training, relu, rng):
    mean, variance = rng.standard_normal(3), rng.random(3) + 0.5

    def ours(x, weight, bias):
        layer = (ps.sparse.nn if sparse else ps.nn).BatchNorm(3, epsilon=0.01).to(dtype="float64")
        layer.train(training).weight, layer.bias = weight, bias
        layer._mean.set_value(mean)
        layer._variance.set_value(variance)
        return layer(as_sites(x), relu=relu).values() if sparse else layer(x, relu=relu)

    def reference(x, weight, bias):
        m, v = (x.mean(0), x.var(0)) if training and rows else (mean, variance)
        y = (x - m) / np.sqrt(v + 0.01) * weight + bias
        return np.maximum(y, 0) if relu else y

    check_op(ours, reference, rng.standard_normal((rows, 3)), *rng.standard_normal((2, 3)))


@pytest.mark.parametrize("channels", [5, 64, 300])
def test_many_float32_rows_far_from_zero(channels, rng):
    data = (1000 + rng.standard_normal((9001, channels))).astype(np.float32)
    x, seed = ps.tensor(data, True), rng.standard_normal(data.shape) + 1
    y = ps.nn.BatchNorm(channels, epsilon=0)(x)
    y.backward(seed)
    exact = data.astype(float)
    unit = (exact - exact.mean(0)) / exact.std(0)
    slope = (seed - seed.mean(0) - unit * (seed * unit).mean(0)) / exact.std(0)
    np.testing.assert_allclose(y.numpy(), unit, atol=1e-4)
    # The mean is held in float32, to half a step, and reaches the gradient times up to 6 sigma.
    np.testing.assert_allclose(x.grad.numpy(), slope, atol=3 * np.spacing(np.float32(1000)))


def test_running_statistics_follow_paddle():
    layer = ps.sparse.nn.BatchNorm(1, momentum=0.75)
    layer(as_sites(ps.tensor([[2.0], [6.0]])))
    layer(as_sites(ps.tensor(np.zeros((0, 1), np.float32))))
    layer.eval()(as_sites(ps.tensor([[100.0]])))
    assert (layer._mean.item(), layer._variance.item()) == (1, 1.75)


def test_relu_does_not_hide_nan():
    x = ps.tensor([[np.nan], [-1.0]])
    for y in ps.nn.BatchNorm(1).eval()(x, relu=True), ps.nn.ReLU()(x):
        np.testing.assert_array_equal(y.numpy(), [[np.nan], [0]])
