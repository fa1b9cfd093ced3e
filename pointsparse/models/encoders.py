"""From points to voxels with features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core.tensor import Tensor
from pointsparse.errors import InputError, is_count, require
from pointsparse.geometry.grid import VoxelGrid
from pointsparse.kernels import Array
from pointsparse.models.blocks import Block
from pointsparse.nn.norm import Repeated
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.segments import max_groups
from pointsparse.sparse.tensor import SparseTensor

MAX_VOXELS = 2_000_000  # a scan
TYPICAL_RANGE = 50.0  # metres; brings the distance feature to the scale of the others


@dataclass(frozen=True)
class _Voxels:
    """Voxel v uses the `counts[v]` points from `points[order[starts[v]]]` on."""

    pattern: Pattern
    points: Array
    order: Array
    starts: Array
    counts: Array
    means: Array  # [V, 4]


class _Encoder(nn.Module):
    """Takes each voxel's first `max_points`, in each scan's first `max_voxels`. `None` is all."""

    summed_as: type[np.floating] = np.float32

    def __init__(
        self, grid: VoxelGrid, *, max_points: int | None, max_voxels: int | None = None
    ) -> None:
        for key, cap in ("max_points", max_points), ("max_voxels", max_voxels):
            expected = "null or a positive whole number"
            require(cap is None or is_count(cap), f"model.encoder.{key}", cap, expected)
        self.grid, self.max_points, self.max_voxels = grid, max_points, max_voxels

    def forward(
        self, scans: Sequence[Array], volume: Sequence[int], device: str = "cpu"
    ) -> SparseTensor:
        """`[B, *volume, C]`, where `volume` is the grid's shape padded at its far ends."""
        voxels = self._voxelize(scans, volume, device)
        return SparseTensor(voxels.pattern, self._features(voxels))

    def means(self, scan: Array, device: str) -> Array:
        """`[V, 4]`: each voxel's mean point."""
        return self._voxelize([scan], self.grid.shape, device).means

    def _voxelize(self, scans: Sequence[Array], volume: Sequence[int], device: str) -> _Voxels:
        points = kernels.move(np.concatenate([np.zeros((0, 4)), *scans], dtype=np.float32), device)
        keys, start = kernels.empty((len(points),), np.int64, points), 0
        for sample, scan in enumerate(scans):
            mine = slice(start, start := start + len(scan))
            keys[mine] = self._capped(self.grid.keys(points[mine], sample, volume))
        kept = np.flatnonzero(keys >= 0)
        keys, order, bounds = kernels.group_keys(keys[kept])
        if len(keys) > MAX_VOXELS * len(scans):
            raise InputError(
                f"{len(keys) // len(scans):,} voxels in a scan, over the limit of {MAX_VOXELS:,}; "
                "split it, enlarge dataset.voxel_size or shrink dataset.range"
            )
        pattern, order = Pattern(keys, (len(scans), *volume)), kept[order]
        counts = np.minimum(np.diff(bounds), self.max_points or len(points))
        terms = points.astype(self.summed_as, copy=False)
        sums = kernels.sum_groups(terms, order, bounds, self.max_points).astype(
            np.float32, copy=False
        )
        means = sums / counts.astype(np.float32)[:, None]
        return _Voxels(pattern, points, order, bounds[:-1], counts, means)

    def _capped(self, keys: Array) -> Array:
        """One scan's keys, with -1 for the voxels that its points reach after the cap is full."""
        if self.max_voxels is None or len(keys) <= self.max_voxels:
            return keys
        distinct, order, bounds = kernels.group_keys(keys + 1)
        firsts = order[bounds[:-1]]
        arrivals = kernels.distinct_keys(firsts[distinct > 0])
        if len(arrivals) > self.max_voxels:
            late = (firsts >= arrivals[self.max_voxels])[kernels.run_numbers(bounds, len(keys))]
            keys[order[late]] = -1
        return keys

    def _features(self, voxels: _Voxels) -> Tensor:
        raise NotImplementedError


class MeanEncoder(_Encoder):
    """The mean x, y, z and intensity, as published."""

    channels = 4

    def _features(self, voxels: _Voxels) -> Tensor:
        return Tensor(voxels.means)


class OffsetEncoder(_Encoder):
    """The mean's offset within the voxel, its height, intensity and distance, and a constant.

    These hardly depend on where an object stands, which suits a short run.
    """

    channels = 7

    def _features(self, voxels: _Voxels) -> Tensor:
        means, cells = voxels.means, voxels.pattern.coordinates[:0:-1]
        low, size = self.grid.low, self.grid.size
        features = kernels.empty((len(means), self.channels), np.float32, means)
        for axis in range(3):
            features[:, axis] = 2 * ((means[:, axis] - low[axis]) / size[axis] - cells[axis]) - 1
        features[:, 3] = means[:, 2] - (low[2] + self.grid.high[2]) / 2
        features[:, 4] = means[:, 3]
        features[:, 5] = np.sqrt(means[:, 0] ** 2 + means[:, 1] ** 2) / TYPICAL_RANGE
        features[:, 6] = 1
        return Tensor(features)


class RayEncoder(OffsetEncoder):
    """Those, and the direction of the ray, which says what side of a thing the sensor sees."""

    channels = 9
    summed_as = np.float64  # exact, so the order of a scan's points changes no bit

    def _features(self, voxels: _Voxels) -> Tensor:
        features = super()._features(voxels).array
        features[:, 7:] = voxels.means[:, :2] / np.maximum(features[:, 5:6] * TYPICAL_RANGE, 0.1)
        return Tensor(features)


class PillarEncoder(_Encoder):
    """PointPillars' (Lang et al., 2019): a layer on each point, then each pillar's maximum.

    A pillar is as tall as the range. A point's inputs are its four values, and its offsets from the
    pillar's mean and centre. As published, unused slots hold zeros, which go through the norm and
    the maximum too. Here they are one repeated row.
    """

    INPUTS = 10

    def __init__(
        self, grid: VoxelGrid, *, channels: int, max_points: int, max_voxels: int | None = None
    ) -> None:
        for key, value in ("channels", channels), ("max_points", max_points):
            require(is_count(value), f"model.encoder.{key}", value, "a positive whole number")
        pillars = VoxelGrid(grid.range, (*grid.voxel_size[:2], grid.range[5] - grid.range[2]))
        super().__init__(pillars, max_points=max_points, max_voxels=max_voxels)
        self.channels, self.slots = channels, max_points
        self.layer = Block(nn.Linear(self.INPUTS, channels, bias=False), nn.BatchNorm)

    def _features(self, voxels: _Voxels) -> Tensor:
        counts, like = voxels.counts, voxels.points
        bounds = run_bounds(counts)
        used = int(bounds[-1])
        pillar = kernels.run_numbers(bounds, used)
        slot = kernels.arange(used, like) + (voxels.starts - bounds[:-1])[pillar]
        points = voxels.points[voxels.order[slot]]
        size, low = (kernels.beside(x, like) for x in (self.grid.size, self.grid.low))
        centres = voxels.pattern.coordinates[:0:-1].T.astype(np.float32) * size + (size / 2 + low)
        inputs = kernels.zeros((used + 1, self.INPUTS), self.layer.conv.weight.dtype, like)
        inputs[:used, :4] = points
        inputs[:used, 4:7] = points[:, :3] - voxels.means[:, :3][pillar]
        inputs[:used, 7:] = points[:, :3] - centres[pillar]
        repeats = kernels.zeros((used + 1,), np.int64, like) + 1
        repeats[used] = len(counts) * self.slots - used
        rows = self.layer(Repeated(Tensor(inputs), repeats)).rows

        padded = run_bounds(counts + (counts < self.slots))
        order = kernels.zeros((int(padded[-1]),), np.int64, like) + used
        own = kernels.arange(used, like)
        order[own + (padded - bounds)[pillar]] = own
        return max_groups(rows, order, padded)


def run_bounds(lengths: Array) -> Array:
    bounds = kernels.zeros((len(lengths) + 1,), np.int64, lengths)
    bounds[1:] = lengths.cumsum()
    return bounds
