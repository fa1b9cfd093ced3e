"""What a dataset is, and what it yields."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from pointsparse.geometry.boxes import masks
from pointsparse.kernels import Array

MAX_FRAMES, MAX_OBJECTS = 1_000_000, 2000  # of a dataset, and of a frame


@dataclass(frozen=True)
class Frame:
    """One scan with all its labelled objects, whether or not their classes are to be detected."""

    id: str
    points: Array  # [N, 4]: x, y, z, intensity; float32 once placed
    boxes: Array  # float64 [M, 7]
    labels: Array  # [M] class names

    def keep_objects(self, which: Array) -> "Frame":
        return replace(self, boxes=self.boxes[which], labels=self.labels[which])

    def point_counts(self) -> Array:
        """`[M]`: how many points each box holds."""
        return np.array([np.count_nonzero(mask) for mask in masks(self.points, self.boxes)], int)


@dataclass(frozen=True)
class Detections:
    """The objects found in one scan, best first."""

    boxes: Array  # [M, 7]: x, y, z of the centre, length, width, height, yaw
    scores: Array  # float32 [M], descending
    labels: list[str]  # class names

    def __len__(self) -> int:
        return len(self.scores)

    def of_classes(self, names: Container[str]) -> "Detections":
        kept = [index for index, label in enumerate(self.labels) if label in names]
        return Detections(self.boxes[kept], self.scores[kept], [self.labels[i] for i in kept])

    @classmethod
    def none(cls) -> "Detections":
        return cls(np.zeros((0, 7), np.float32), np.zeros(0, np.float32), [])


class Dataset(Protocol):
    """One split of a dataset. Reading a frame changes nothing, so threads may share it."""

    @property
    def ids(self) -> Sequence[str]: ...

    def __getitem__(self, index: int) -> Frame: ...

    def check(self) -> None:
        """Raise `InputError` now for any frame whose files would fail later."""


@runtime_checkable
class ScanFiles(Protocol):
    """A dataset whose scans lie in files."""

    def scan_path(self, index: int) -> Path: ...
