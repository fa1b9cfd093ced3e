import numpy as np
import pytest

import pointsparse as ps


def network():
    return ps.nn.Sequential(ps.nn.Linear(3, 4), ps.nn.BatchNorm(4), ps.nn.ReLU())


def test_state_has_dotted_names_and_statistics_are_not_parameters():
    names = ["0.weight", "0.bias", "1.weight", "1.bias", "1._mean", "1._variance"]
    assert list(network().state_dict()) == names
    assert len(network().parameters()) == 4
    assert "0: Linear(weight=[3, 4], bias=[4])" in repr(network())


def test_a_shared_layer_is_trained_once():
    layer = ps.nn.Linear(2, 2)
    assert len(ps.nn.Sequential(layer, layer).parameters()) == 2


def test_modes_and_dtype_reach_every_layer():
    net = network()
    assert net.eval().to(dtype="float64") is net
    assert not net[1].training
    assert {state.dtype.name for state in net.state_dict().values()} == {"float64"}


def test_initialize_repeats_and_has_the_stated_spread():
    a, b, c = (ps.sparse.nn.Conv3D(20, 50, 3).initialize(seed).weight.numpy() for seed in (1, 1, 2))
    assert (a == b).all()
    assert (a != c).any()
    assert a.std() == pytest.approx((2 / 540) ** 0.5, rel=0.02)


def test_loading_is_strict_and_changes_nothing_on_failure():
    net, state = network(), network().state_dict()
    before = net[0].weight.numpy()
    del state["0.bias"]
    with pytest.raises(ValueError, match=r"0.bias is missing.*1.bias has shape.*extra is not"):
        net.set_state_dict({**state, "1.bias": np.ones(9), "extra": np.ones(1)})
    np.testing.assert_array_equal(net[0].weight.numpy(), before)


def follow(optimizer, parameter, gradients):
    for gradient in gradients:
        optimizer.zero_grad()
        parameter.backward(gradient)
        optimizer.step()
    return parameter.numpy()


def test_adamw_follows_the_paper(rng):
    w, gradients = rng.standard_normal((2, 3)), rng.standard_normal((5, 2, 3))
    parameter, unused = ps.nn.Parameter(w), ps.nn.Parameter([1.0])
    optimizer = ps.optim.AdamW([parameter, unused], 0.1, (0.8, 0.9), 1e-3, weight_decay=0.2)
    m = v = 0
    for t, g in enumerate(gradients, 1):
        m, v = 0.8 * m + 0.2 * g, 0.9 * v + 0.1 * g * g
        w = w - 0.1 * (m / (1 - 0.8**t) / (np.sqrt(v / (1 - 0.9**t)) + 1e-3) + 0.2 * w)
    np.testing.assert_allclose(follow(optimizer, parameter, gradients), w, rtol=1e-12)
    assert unused.item() == 1


def test_sgd_with_momentum_and_decay(rng):
    w, gradients, velocity = rng.standard_normal(3), rng.standard_normal((5, 3)), 0
    parameter = ps.nn.Parameter(w)
    for g in gradients:
        velocity = 0.9 * velocity + g + 0.2 * w
        w = w - 0.1 * velocity
    optimizer = ps.optim.SGD([parameter], 0.1, momentum=0.9, weight_decay=0.2)
    np.testing.assert_allclose(follow(optimizer, parameter, gradients), w, rtol=1e-12)


@pytest.mark.parametrize(("limit", "scale"), [(10, 1), (1, 0.2)])
def test_clipping_scales_each_gradient_once(limit, scale):
    a, b = ps.nn.Parameter([0.0, 0.0]), ps.nn.Parameter([0.0, 0.0])
    gradient = np.float32([3, 4]) / 2**0.5
    (a + b).backward(gradient)  # both receive the very same array
    assert ps.optim.clip_grad_norm([a, b], limit) == pytest.approx(5)
    np.testing.assert_allclose([a.grad.numpy(), b.grad.numpy()], [scale * gradient] * 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("progress", "lr", "momentum"),
    [(0, 3e-4, 0.95), (0.2, 1.65e-3, 0.9), (0.4, 3e-3, 0.85), (1, 3e-8, 0.95)],
)
def test_one_cycle_has_the_published_corners(progress, lr, momentum):
    optimizer = ps.optim.AdamW([])
    ps.optim.OneCycle(3e-3).apply(optimizer, progress)
    assert (optimizer.lr, optimizer.momentum) == pytest.approx((lr, momentum))


@pytest.mark.parametrize("shape", [(3, 3, 8, 20), (16, 40)])
def test_muon_steps_along_the_gradient_with_even_singular_values(shape, rng):
    gradient = rng.standard_normal(shape) * np.geomspace(1, 5, shape[-1])
    weights = [ps.nn.Parameter(np.zeros(each)) for each in (shape, (4,), (4,))]
    for weight, slope in zip(weights, (gradient, np.arange(4.0), np.arange(4.0)), strict=True):
        weight.grad = ps.tensor(slope)
    ps.optim.Muon(weights[:2], lr=0.1).step()
    ps.optim.AdamW(weights[2:], lr=0.1).step()
    np.testing.assert_array_equal(weights[1].numpy(), weights[2].numpy())
    left, _, right = np.linalg.svd(gradient.reshape(-1, shape[-1]), full_matrices=False)
    step = -weights[0].numpy().reshape(-1, shape[-1])
    in_its_basis = left.T @ step @ right.T / (0.1 * 0.2 * np.sqrt(max(step.shape)))
    np.testing.assert_allclose(in_its_basis, np.diag(in_its_basis.diagonal()), atol=1e-8)
    np.testing.assert_allclose(in_its_basis.diagonal(), 1, atol=0.35)


def test_muon_leaves_a_weight_with_a_zero_or_low_rank_gradient_finite():
    for gradient in np.zeros((32, 32), np.float32), np.ones((32, 32), np.float32) * 1e15:
        weight = ps.nn.Parameter(np.zeros((32, 32), np.float32))
        weight.grad = ps.tensor(gradient)
        ps.optim.Muon([weight], lr=0.1).step()
        assert abs(weight.numpy()).max() < 0.1
