"""A sparse U-Net that tells spheres from cubes, site by site: `python examples/sparse_unet.py`."""

import numpy as np

import pointsparse as ps
from pointsparse import sparse
from pointsparse.sparse import SparseTensor

GRID = 32


class UNet(ps.nn.Module):
    def __init__(self) -> None:
        self.enter = block(sparse.nn.SubmConv3D(1, 16, 3), 16)
        self.down = block(sparse.nn.Conv3D(16, 32, 2, stride=2), 32)
        self.pool = sparse.nn.AvgPool3D(2)
        self.middle = block(sparse.nn.SubmConv3D(32, 32, 3), 32)
        self.unpool = sparse.nn.InverseConv3D(32, 32, 2, stride=2)
        self.up = sparse.nn.InverseConv3D(32, 16, 2, stride=2)
        self.leave = block(sparse.nn.SubmConv3D(32, 16, 3), 16)
        self.classify = ps.nn.Linear(16, 1)

    def forward(self, x: SparseTensor) -> SparseTensor:
        """One logit for each site of `x`."""
        fine = self.enter(x)
        half = self.down(fine)
        quarter = self.middle(self.pool(half))
        half = half + self.unpool(quarter, half)  # back on the sites of `half`
        joined = self.leave(sparse.concat([fine, self.up(half, fine)]))
        logits: SparseTensor = joined.with_values(self.classify(joined.values()))
        return logits


def block(conv: ps.nn.Module, channels: int) -> ps.nn.Module:
    return ps.nn.Sequential(conv, sparse.nn.BatchNorm(channels), sparse.nn.ReLU())


def random_batch(rng: np.random.Generator, samples: int = 4) -> tuple[SparseTensor, SparseTensor]:
    """Two hollow shapes in each grid; and on the same sites, 1 for a sphere and 0 for a cube."""
    cells = np.moveaxis(np.indices((GRID,) * 3), 0, -1)
    scene = np.zeros((samples, GRID, GRID, GRID, 2), np.float32)
    for sample in scene:
        for x in 8, 23:
            is_sphere, offsets = rng.random() < 0.5, cells - [*rng.integers(8, 24, 2), x]
            distance = np.linalg.norm(offsets, 2 if is_sphere else np.inf, axis=-1)
            sample[abs(distance - rng.uniform(4, 7)) < 0.5] = 1, is_sphere
    both = ps.tensor(scene).to_sparse_coo(4)
    return sparse.slice(both, [-1], [0], [1]), sparse.slice(both, [-1], [1], [2])


def score(net: UNet) -> dict[str, float]:
    """On unseen grids: the share of sites that are right, and the error in each grid's share."""
    x, truth = random_batch(np.random.default_rng(1), samples=8)
    with ps.no_grad():
        guess = x.with_values((net.eval()(x).values().numpy() > 0).astype(np.float32))
    shares = [sparse.nn.functional.global_avg_pool(y).numpy() for y in (guess, truth)]
    right = guess.values().numpy() == truth.values().numpy()
    return {"sites": float(right.mean()), "share": float(abs(shares[0] - shares[1]).mean())}


def train(steps: int = 100) -> tuple[dict[str, float], dict[str, float]]:
    """The scores before and after training."""
    net, rng = UNet().initialize(seed=0), np.random.default_rng(0)
    optimizer, before = ps.optim.AdamW(net.parameters(), lr=0.01), score(net)
    for _ in range(steps):
        x, truth = random_batch(rng)
        logits = net.train()(x).values()
        loss = ps.nn.functional.sigmoid_focal_loss(logits, truth.values().numpy() > 0, alpha=0.5)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
    return before, score(net)


if __name__ == "__main__":
    for when, scores in zip(("before", "after"), train(), strict=True):
        print(f"{when} training: {scores['sites']:.1%} of sites right")
