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


class MeanEncoder(nn.Module):
    """The mean x, y, z and intensity of each voxel's points, or of its first `max_points`.

    With `local`, the features are the mean's offset within the voxel, its height, intensity and
    distance, and a constant. They hardly depend on where an object stands, and so train faster.
    """

    def __init__(self, grid: VoxelGrid, *, max_points: int | None, local: bool) -> None:
        capped = max_points is None or is_count(max_points)
        require(capped, "model.encoder.max_points", max_points, "null or a positive whole number")
        require(isinstance(local, bool), "model.encoder.local", local, "true or false")
        self.grid, self.max_points, self.local = grid, max_points, local
        self.channels = 7 if local else 4

    def forward(self, scans: Sequence[Array], volume: Sequence[int]) -> SparseTensor:
        """`[B, *volume, C]`, where `volume` is the grid's shape padded at its far ends."""
        located = [self.grid.locate(scan) for scan in scans]
        points = np.concatenate([points for points, _ in located])
        cells = np.concatenate([cells for _, cells in located], axis=1)
        batch = np.repeat(np.arange(len(scans)), [len(points) for points, _ in located])
        pattern, order, bounds = Pattern.listing([batch, *cells], (len(scans), *volume)).groups
        counts = np.minimum(np.diff(bounds), self.max_points or len(points)).astype(np.float32)
        features = kernels.sum_groups(points, order, bounds, self.max_points) / counts[:, None]
        if self.local:
            features = self._localise(features, cells[:, order[bounds[:-1]]])
        return SparseTensor(pattern, Tensor(features))

    def _localise(self, means: Array, cells: Array) -> Array:
        low, size = self.grid.low, self.grid.size
        features = np.ones((len(means), self.channels), np.float32)
        for axis in range(3):
            features[:, axis] = (
                2 * ((means[:, axis] - low[axis]) / size[axis] - cells[2 - axis]) - 1
            )
        features[:, 3] = means[:, 2] - (low[2] + self.grid.high[2]) / 2
        features[:, 4] = means[:, 3]
        features[:, 5] = np.sqrt(means[:, 0] ** 2 + means[:, 1] ** 2) / TYPICAL_RANGE
        return features
