"""Average precision that needs no camera."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.evaluation.comparison import NONE, Comparison, Filter, Objects, frame_indices
from pointsparse.kernels import Array

MIN_POINTS = 5


@dataclass(frozen=True)
class Sighting:
    """One frame's labels beside what was found in it. It is small, as it holds no points."""

    id: str
    boxes: Array  # [M, 7]
    labels: Array  # [M] class names
    point_counts: Array  # [M]
    found: Detections

    @classmethod
    def of(cls, frame: Frame, found: Detections) -> "Sighting":
        return cls(frame.id, frame.boxes, frame.labels, frame.point_counts(), found)


class LidarScorer:
    """The area under the whole interpolated precision curve, in percent.

    A label counts if its centre is in range and it holds `MIN_POINTS`. The rest are ignored: they
    absorb a detection and are never missed. A match needs an IoU above the class's limit.
    """

    def __init__(self, sensor: Sensor, limits: Mapping[str, float]) -> None:
        self._grid = sensor.grid
        self._limits = {n: limits.get(n, 0.7 if n == "Car" else 0.5) for n in sensor.classes}
        self._frames: list[Sighting] = []

    def add(self, frame: Sighting) -> None:
        self._frames.append(frame)

    def scores(self) -> dict[str, dict[str, Any]]:
        return lidar_scores(self.comparison())

    def comparison(self) -> Comparison:
        frames, detections = self._frames, [frame.found for frame in self._frames]
        labels = self._join([f.boxes for f in frames], [f.labels.tolist() for f in frames])
        points = np.concatenate([[], *(frame.point_counts for frame in frames)])
        found = self._join([d.boxes for d in detections], [d.labels for d in detections])
        return Comparison(
            "camera-free",
            f"labels in range that hold {MIN_POINTS} points or more",
            [frame.id for frame in frames],
            self._limits,
            replace(labels, filters=self._filters(labels.boxes, points)),
            replace(found, scores=np.concatenate([[], *(d.scores for d in detections)])),
        )

    def _join(self, boxes: Sequence[Array], names: Sequence[Sequence[str]]) -> Objects:
        joined = [name for frame in names for name in frame]
        indices = {name: index for index, name in enumerate(self._limits)}
        return Objects(
            frame_indices([len(frame) for frame in names]),
            np.concatenate([np.zeros((0, 7)), *(frame.reshape(-1, 7) for frame in boxes)]),
            np.array(joined, object),
            np.array([indices.get(name, NONE) for name in joined], int),
            np.zeros(len(joined)),
        )

    def _filters(self, boxes: Array, points: Array) -> list[Filter]:
        limits = ", ".join(f"{limit:g}" for limit in self._grid.range)
        return [
            Filter(
                ~self._grid.contains(boxes),
                f"lie outside dataset.range [{limits}]",
                "check the labels' axes and units, or train with a range that holds them",
            ),
            Filter(
                points == 0,
                "hold no points",
                "check that scans and labels share their axes, units and calibration, and that z "
                "is the box's centre",
            ),
            Filter(
                points < MIN_POINTS,
                f"hold fewer than {MIN_POINTS} points",
                "check that the boxes enclose their objects, or score nearer ones",
            ),
        ]


def lidar_scores(comparison: Comparison) -> dict[str, dict[str, Any]]:
    """`{class: {"3d": AP, "bev": AP, "iou": limit, "count": labels}}`."""
    scores = {}
    for index, (name, limit) in enumerate(comparison.limits.items()):
        full, bev = (comparison.curve(index, metric) for metric in ("3d", "bev"))
        scores[name] = {"3d": full.ap, "bev": bev.ap, "iou": limit, "count": full.count}
    return scores
