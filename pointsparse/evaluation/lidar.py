"""Average precision that needs no camera."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.geometry.boxes import ious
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
        self._counts = dict.fromkeys(sensor.classes, 0)
        self._outcomes: dict[tuple[str, str], list[tuple[float, bool]]] = {
            (name, metric): [] for name in sensor.classes for metric in ("3d", "bev")
        }

    def add(self, frame: Sighting) -> None:
        found = frame.found
        counted = self._grid.contains(frame.boxes) & (frame.point_counts >= MIN_POINTS)
        found_labels = np.array(found.labels, str)
        for name, limit in self._limits.items():
            truth, mine = frame.labels == name, found_labels == name
            self._counts[name] += int(counted[truth].sum())
            overlaps = ious(found.boxes[mine], frame.boxes[truth])
            for metric, overlap in zip(("bev", "3d"), overlaps, strict=True):
                outcomes = _match(overlap, found.scores[mine], counted[truth], limit)
                self._outcomes[name, metric] += outcomes

    def scores(self) -> dict[str, dict[str, Any]]:
        """`{class: {"3d": AP, "bev": AP, "iou": limit, "count": labels}}`."""
        return {
            name: {
                "3d": _average_precision(self._outcomes[name, "3d"], count),
                "bev": _average_precision(self._outcomes[name, "bev"], count),
                "iou": self._limits[name],
                "count": count,
            }
            for name, count in self._counts.items()
        }


def _match(overlap: Array, scores: Array, counted: Array, limit: float) -> list[tuple[float, bool]]:
    """Detections, best first, each take the closest free label, preferring one that counts."""
    free = np.ones(len(counted), bool)
    outcomes = []
    for row, score in zip(overlap, scores.tolist(), strict=True):
        matches = np.flatnonzero(free & (row > limit))
        if not len(matches):
            outcomes.append((score, False))
            continue
        label = matches[np.argmax(row[matches] + counted[matches])]
        free[label] = False
        if counted[label]:
            outcomes.append((score, True))
    return outcomes


def _average_precision(outcomes: list[tuple[float, bool]], count: int) -> float:
    if not count or not outcomes:
        return 0.0
    scores, hits = np.array(sorted(outcomes, reverse=True)).T
    cuts = np.flatnonzero(np.diff(scores, append=-np.inf))  # no threshold parts equal scores
    found = np.cumsum(hits)[cuts]
    precision = np.maximum.accumulate((found / (cuts + 1))[::-1])[::-1]
    return float(100 * (precision * np.diff(found, prepend=0)).sum() / count)
