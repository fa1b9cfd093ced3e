"""What a dataset is, and what it yields."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from pointsparse.geometry.boxes import points_in_boxes
from pointsparse.kernels import Array


@dataclass(frozen=True)
class Frame:
    """One scan with all its labelled objects, whether or not their classes are to be detected."""

    id: str
    points: Array  # float32 [N, 4]: x, y, z, intensity
    boxes: Array  # float64 [M, 7]
    labels: Array  # [M] class names

    def keep_objects(self, which: Array) -> "Frame":
        return replace(self, boxes=self.boxes[which], labels=self.labels[which])

    def point_counts(self) -> Array:
        """`[M]`: how many points each box holds."""
        counts: Array = points_in_boxes(self.points, self.boxes).sum(axis=1)
        return counts


@dataclass(frozen=True)
class Detections:
    """The objects found in one scan, best first."""

    boxes: Array  # float32 [M, 7]: x, y, z of the centre, length, width, height, yaw
    scores: Array  # float32 [M], descending
    labels: list[str]  # class names

    def __len__(self) -> int:
        return len(self.scores)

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
