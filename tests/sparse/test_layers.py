import runpy
from pathlib import Path

import numpy as np
import oracles
import pytest
from sparse_cases import S, check, dense_operand, operand

import pointsparse as ps

nn, F = S.nn, S.nn.functional


def volume(rng, shape=(2, 4, 5, 6, 3), **options):
    return operand("messy coo", rng, shape, dense_dims=1, **options)


def pool_window(rng, shape, ceil_mode):
    kernel, stride, padding = rng.integers([[2], [1], [0]], [[4], [4], [2]], (3, 3))
    room = np.array(shape) + 2 * padding - kernel
    out = tuple((-(-room // stride) if ceil_mode else room // stride) + 1)
    window = kernel.tolist(), stride.tolist(), padding.tolist()
    return window, out, list(oracles.taps(shape, out, kernel, stride, padding, 1))


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("density", [1e-9, 0.02, 0.5])
@pytest.mark.parametrize("layer", [nn.MaxPool3D, nn.AvgPool3D])
def test_pooling(layer, density, ceil_mode, draws):
    x = volume(draws, density=density)
    window, out, links = pool_window(draws, (4, 5, 6), ceil_mode)
    counts = np.zeros((2, *out))
    for _, source, target in links:
        counts[target] += x.stored[source]

    def reference(a):
        largest, total = np.full((2, *out, 3), -np.inf), np.zeros((2, *out, 3))
        for _, source, target in links:
            largest[target] = np.maximum(largest[target], np.where(x.mask, a, -np.inf)[source])
            total[target] += a[source]
        return largest if layer is nn.MaxPool3D else total / np.maximum(counts, 1)[..., None]

    check(layer(*window, ceil_mode=ceil_mode), reference, [x], counts > 0)


def test_ceil_mode_admits_a_window_that_overhangs_the_whole_grid():
    x = S.sparse_coo_tensor([[0]] * 4, [[1.0]], [1, 1, 4, 4, 1])
    y = F.max_pool3d(x, 2, ceil_mode=True)
    assert y.shape == (1, 1, 2, 2, 1)
    assert nn.InverseConv3D(1, 1, 2, 2)(y, x).shape == x.shape


def test_the_first_site_of_a_tie_gets_the_gradient_and_nan_wins():
    indices, values = [[0] * 3, [1, 0, 0], [0, 1, 1], [0, 1, 0]], [[-1.0, 1], [-1, np.nan], [-1, 2]]
    x = S.sparse_coo_tensor(indices, values, stop_gradient=False)
    y = F.max_pool3d(x, 2)
    y.backward()
    np.testing.assert_array_equal(y.values(), [[-1, np.nan]])
    assert x.grad.values().numpy().tolist() == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("layer", "reduce"), [(nn.GlobalMaxPool, np.max), (nn.GlobalAvgPool, np.mean)]
)
def test_global_pooling(layer, reduce, draws):
    x = volume(draws, (6, 2, 2, 3), density=0.3)

    def reference(a):
        samples = (sample[stored] for sample, stored in zip(a, x.stored, strict=True))
        return np.array([reduce(rows, 0) if len(rows) else np.zeros(3) for rows in samples])

    check(layer(), reference, [x])


@pytest.mark.parametrize("source", ["conv", "ceil pool", "unrelated"])
def test_inverse_convolution_lands_on_the_sites_of_its_target(source, draws):
    target = volume(draws, density=0.2)
    window, out, links = pool_window(draws, (4, 5, 6), source == "ceil pool")
    x = volume(draws, (2, *out, 2))
    if source != "unrelated":  # the very sites that the target leads to
        layer = (
            nn.Conv3D(3, 3, *window) if source == "conv" else nn.MaxPool3D(*window, ceil_mode=True)
        )
        down = layer(target.tensor)
        x.stored = S.mask_as(np.ones(down.shape), down).to_dense().numpy()[..., 0] > 0
        x.dense = x.dense * x.mask
        x.tensor = down.with_values(ps.tensor(x.dense[x.stored], requires_grad=True))
    backwards = [(tap, after, before) for tap, before, after in links]
    check(
        lambda t, w, b: F.inverse_conv3d(t, target.tensor, w, b, *window[1:]),
        lambda a, w, b: oracles.convolve(a, w, backwards, (4, 5, 6)) + b,
        [x, dense_operand(draws, (*window[0], 2, 4)), dense_operand(draws, 4)],
        target.stored,
    )


@pytest.mark.parametrize(
    ("layer", "function", "options"),
    [
        (nn.Conv3D, F.conv3d, {"stride": 2, "padding": "SAME"}),
        (nn.Conv2D, F.conv2d, {"padding": [1, 0, 2, 1], "dilation": 2}),
        (nn.SubmConv3D, F.subm_conv3d_igemm, {"dilation": 2, "key": "a"}),
        (nn.SubmConv2D, F.subm_conv2d_igemm, {"stride": 2}),
        (nn.Conv3DTranspose, F.conv3d_transpose, {"stride": 2, "output_padding": 1}),
        (nn.Conv2DTranspose, F.conv2d_transpose, {"padding": 1, "dilation": 2}),
        (nn.InverseConv3D, F.inverse_conv3d, {"padding": 1}),
        (nn.InverseConv2D, F.inverse_conv2d, {"padding": 2, "dilation": 2}),
    ],
)
def test_layers_pass_their_settings_on(layer, function, options, rng):
    x = volume(rng, (2, *[6] * layer.axes, 3)).tensor
    inputs, net = [x] * (2 if "Inverse" in layer.__name__ else 1), layer(3, 4, 3, **options)
    net.bias.set_value(np.arange(4))
    expected = function(*inputs, net.weight, net.bias, **options)
    np.testing.assert_array_equal(net(*inputs).to_dense(), expected.to_dense())
    assert layer(3, 4, 3, bias_attr=False).bias is None


def test_a_shared_key_never_changes_a_result(rng):
    x = volume(rng).tensor.coalesce()
    for kernel, dilation in (3, 1), (3, 2), (2, 1):
        weight = ps.tensor(rng.random((kernel,) * 3 + (3, 2)))
        fresh = S.sparse_coo_tensor(x.indices(), x.values(), x.shape)
        keyed = F.subm_conv3d(x, weight, dilation=dilation, key="same")
        np.testing.assert_array_equal(
            keyed.values(), F.subm_conv3d(fresh, weight, dilation=dilation).values()
        )


def test_with_values_keeps_the_kernel_maps(rng, monkeypatch):
    x, layer = volume(rng).tensor.coalesce(), nn.SubmConv3D(3, 3, 3)
    first = layer(x)
    monkeypatch.setattr("pointsparse.kernels.find_neighbours", None)
    again = layer(S.concat([first, x]).with_values(x.values() * 2))
    np.testing.assert_allclose(again.values(), 2 * first.values().numpy())


@pytest.mark.parametrize("use_global_stats", [None, False, True])
@pytest.mark.parametrize("training", [False, True])
def test_which_statistics_batch_norm_uses(training, use_global_stats):
    layer = nn.BatchNorm(1, 0.5, 0, False, False, use_global_stats=use_global_stats).train(training)
    y = layer(S.sparse_coo_tensor([[0, 1]], [[1.0], [3.0]]))
    from_batch = training if use_global_stats is None else not use_global_stats
    assert y.values().numpy().ravel().tolist() == ([-1, 1] if from_batch else [1, 3])
    assert (layer._mean.item(), layer.parameters()) == (from_batch, [])


def test_converting_to_sync_batch_norm_shares_the_state(rng):
    class Net(ps.nn.Module):
        def __init__(self):
            self.first, self.rest = (
                nn.BatchNorm(3, 0.5),
                {"a": (ps.nn.Sequential(nn.BatchNorm(3)),)},
            )

    net, x = Net().eval(), volume(rng).tensor
    old, before = net.first, net.state_dict()
    assert nn.SyncBatchNorm.convert_sync_batchnorm(net) is net
    assert type(net.first) is type(net.rest["a"][0][0]) is nn.SyncBatchNorm
    assert net.state_dict() == before
    assert (net.first.momentum, net.first.training) == (0.5, False)
    np.testing.assert_array_equal(nn.SyncBatchNorm(3)(x).values(), old.train()(x).values())


def test_the_unet_example_learns():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/sparse_unet.py"))
    first, last = example["train"](steps=60)
    assert last["sites"] > 0.9 > first["sites"]
    assert last["share"] < first["share"] / 2
