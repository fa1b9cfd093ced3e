"""From points to voxels with features."""

from collections.abc import Sequence

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core.tensor import Tensor
from pointsparse.errors import is_count, require
from pointsparse.geometry.grid import VoxelGrid
from pointsparse.kernels import Array
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseTensor

TYPICAL_RANGE = 50.0  # metres; brings the distance feature to the scale of the others


class _Encoder(nn.Module):
    """Averages each voxel's points, or its first `max_points`."""

    def __init__(self, grid: VoxelGrid, *, max_points: int | None) -> None:
        capped = max_points is None or is_count(max_points)
        require(capped, "model.encoder.max_points", max_points, "null or a positive whole number")
        self.grid, self.max_points = grid, max_points

    def forward(
        self, scans: Sequence[Array], volume: Sequence[int], device: str = "cpu"
    ) -> SparseTensor:
        """`[B, *volume, C]`, where `volume` is the grid's shape padded at its far ends."""
        points = kernels.move(np.concatenate([np.zeros((0, 4)), *scans], dtype=np.float32), device)
        keys, start = kernels.empty((len(points),), np.int64, points), 0
        for sample, scan in enumerate(scans):
            mine = slice(start, start := start + len(scan))
            keys[mine] = self.grid.keys(points[mine], sample, volume)
        kept = np.flatnonzero(keys >= 0)
        keys, order, bounds = kernels.group_keys(keys[kept])
        pattern, order = Pattern(keys, (len(scans), *volume)), kept[order]
        counts = np.minimum(np.diff(bounds), self.max_points or len(points)).astype(np.float32)
        means = kernels.sum_groups(points, order, bounds, self.max_points) / counts[:, None]
        return SparseTensor(pattern, Tensor(self._features(means, pattern)))

    def _features(self, means: Array, pattern: Pattern) -> Array:
        raise NotImplementedError


class MeanEncoder(_Encoder):
    """The mean x, y, z and intensity, as published."""

    channels = 4

    def _features(self, means: Array, pattern: Pattern) -> Array:
        return means


class OffsetEncoder(_Encoder):
    """The mean's offset within the voxel, its height, intensity and distance, and a constant.

    These hardly depend on where an object stands, which suits a short run.
    """

    channels = 7

    def _features(self, means: Array, pattern: Pattern) -> Array:
        low, size, cells = self.grid.low, self.grid.size, pattern.coordinates[:0:-1]
        features = kernels.empty((len(means), self.channels), np.float32, means)
        for axis in range(3):
            features[:, axis] = 2 * ((means[:, axis] - low[axis]) / size[axis] - cells[axis]) - 1
        features[:, 3] = means[:, 2] - (low[2] + self.grid.high[2]) / 2
        features[:, 4] = means[:, 3]
        features[:, 5] = np.sqrt(means[:, 0] ** 2 + means[:, 1] ** 2) / TYPICAL_RANGE
        features[:, 6] = 1
        return features
