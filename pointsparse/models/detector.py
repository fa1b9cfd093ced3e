"""From points to boxes."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pointsparse import nn
from pointsparse.core.autograd import no_grad
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.points import MAX_POINTS
from pointsparse.data.sensor import Sensor
from pointsparse.errors import InputError, fraction, require
from pointsparse.kernels import Array
from pointsparse.models.backbones import birds_eye_view
from pointsparse.models.parts import PARTS, build_part
from pointsparse.sparse.tensor import SparseTensor

MAX_MAP_VALUES = 2**28  # in one frame's bird's-eye map: 1 GB


class Detector(nn.Module):
    """Voxel encoder, sparse backbone, bird's-eye network and head. Get one from `load`."""

    def __init__(self, sensor: Sensor, model: Mapping[str, Any]) -> None:
        require(model.get("kind") == "voxelnet", "model.kind", model.get("kind"), "voxelnet")
        keys = {"kind", *PARTS}
        require(set(model) == keys, "the keys under model", sorted(model), str(sorted(keys)))
        self.sensor, self.settings = sensor, copy.deepcopy(dict(model))
        depth, *plane = sensor.grid.shape
        self.encoder = build_part("encoder", model, sensor.grid)
        self.backbone = build_part("backbone", model, self.encoder.channels, depth)
        self.neck = build_part("neck", model, self.backbone.bev_channels)
        # Padding the grid until every stride divides it lets any range and voxel size work.
        multiple = self.backbone.stride * self.neck.deepest_stride
        height, width = (-(-cells // multiple) * multiple for cells in plane)
        self._volume = (self.backbone.depth, height, width)
        channels = max(self.backbone.bev_channels, self.neck.channels)
        if height * width // self.backbone.stride**2 * channels > MAX_MAP_VALUES:
            raise InputError(
                f"a grid of {width} x {height} x {depth} voxels needs a bird's-eye map of over "
                "1 GB; enlarge dataset.voxel_size or shrink dataset.range"
            )
        stride = self.backbone.stride * self.neck.stride
        map_shape = (height // stride, width // stride)
        self.head = build_part("head", model, self.neck.channels, sensor, map_shape, stride)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.sensor.classes

    def forward(self, scans: Sequence[Array]) -> Any:
        """The head's raw predictions for a batch of float32 `[N, 4]` scans."""
        return self._predict(self.encoder(scans, self._volume))

    def loss(self, frames: Sequence[Frame]) -> dict[str, Tensor]:
        """The terms of the training loss, by name."""
        predictions = self([frame.points for frame in frames])
        terms: dict[str, Tensor] = self.head.loss(predictions, self.head.targets(frames))
        return terms

    def detect(self, points: Array, score_threshold: float | None = None) -> Detections:
        """Find the objects in one `[N, 4]` scan of x, y, z and intensity.

        Points that are not finite or lie outside the range are dropped. Columns past the fourth
        are ignored, and a missing intensity reads as 0.
        """
        if self.training:
            raise RuntimeError("call detector.eval() first: detecting would disturb its statistics")
        if score_threshold is not None:
            score_threshold = fraction("score_threshold", float(score_threshold))
        with no_grad():
            voxels = self.encoder([_as_scan(points)], self._volume)
            if not voxels.nnz():
                return Detections(np.zeros((0, 7), np.float32), np.zeros(0, np.float32), [])
            found: Detections = self.head.decode(self._predict(voxels), 0, score_threshold)
        return found

    def _predict(self, voxels: SparseTensor) -> Any:
        return self.head(self.neck(birds_eye_view(self.backbone(voxels))))


def _as_scan(points: Array) -> Array:
    points = np.asarray(points)
    if points.ndim != 2 or points.shape[1] < 3 or len(points) > MAX_POINTS:
        raise InputError(
            f"points must be [N, 4] rows of x, y, z, intensity, with N up to {MAX_POINTS:,}; "
            f"these have shape {list(points.shape)}"
        )
    scan = np.zeros((len(points), 4), np.float32)
    with np.errstate(over="ignore"):
        scan[:, : points.shape[1]] = points[:, :4]
    return scan
