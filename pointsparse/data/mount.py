"""Between a scan as stored and the upright frame, near the sensor, that networks work in."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pointsparse.data.frame import Detections
from pointsparse.data.points import read_stored, to_float32
from pointsparse.errors import is_count, is_number, numbers, require
from pointsparse.geometry.boxes import wrap_angle
from pointsparse.kernels import Array

LEAST_UPRIGHT = 0.7  # the cosine of the largest tilt, about 45 degrees
TRANSFORMS = "[x, y, z], [x, y, z, roll, pitch, yaw] or a 4 x 4 matrix"


@dataclass(frozen=True)
class Mount:
    """A point loses `origin`, is dropped if nearer than `min_range`, and then is transformed."""

    columns: int | None = None
    intensity_field: str | None = None
    intensity_scale: float = 1.0  # what intensities are divided by
    transform: Any = None
    origin: Any = None
    min_range: float = 0.0

    def __post_init__(self) -> None:
        columns, scale, nearest = self.columns, self.intensity_scale, self.min_range
        require(columns is None or is_count(columns, 3), "dataset.columns", columns, "3 or more")
        named = self.intensity_field is None or isinstance(self.intensity_field, str)
        require(named, "dataset.intensity_field", self.intensity_field, "a field's name")
        expected = "the largest intensity, above 0, such as 255"
        require(is_number(scale) and scale > 0, "dataset.intensity_scale", scale, expected)
        require(is_number(nearest) and nearest >= 0, "dataset.min_range", nearest, "0 or more")
        self._shift()
        self._matrix()

    def read(self, path: Path) -> Array:
        return self.narrowed(str(path), read_stored(path, self.columns, self.intensity_field))

    def narrowed(self, name: str, points: Array) -> Array:
        """Doubles stay so only if there is an origin to take from them."""
        return to_float32(name, points) if self.origin is None else points

    def place_points(self, points: Array) -> Array:
        """float32 `[N, 4]`, from rows of x, y, z and maybe intensity. The input is not changed."""
        scan = np.zeros((len(points), 4), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # the grid drops what is not finite
            scan[:, : points.shape[1]] = points[:, :4]
            if self.origin is not None:
                scan[:, :3] = points[:, :3] - self._shift()
            if self.min_range:
                scan = scan[~(np.square(scan[:, :3]).sum(axis=1) < self.min_range**2)]
            if self.transform is not None:
                matrix = self._matrix()
                scan[:, :3] = np.einsum("ij,nj->ni", matrix[:3, :3], scan[:, :3]) + matrix[:3, 3]
            if self.intensity_scale != 1:
                scan[:, 3] /= self.intensity_scale
        return scan

    def place_boxes(self, boxes: Array) -> Array:
        near = boxes - np.pad(self._shift(), (0, 4))
        return near if self.transform is None else _carry(near, self._matrix())

    def restore(self, found: Detections) -> Detections:
        """In the frame of the stored scan. float32 could not hold a far origin's centimetres."""
        boxes = found.boxes
        if self.transform is not None:
            boxes = _carry(boxes, np.linalg.inv(self._matrix())).astype(np.float32)
        if self.origin is not None:
            boxes = boxes + np.pad(self._shift(), (0, 4))
        return replace(found, boxes=boxes)

    def _shift(self) -> Array:
        return np.array(numbers("dataset.origin", self.origin or (0, 0, 0), 3))

    def _matrix(self) -> Array:
        key, given = "dataset.transform", (0, 0, 0) if self.transform is None else self.transform
        require(isinstance(given, list | tuple), key, given, TRANSFORMS)
        flat = [x for row in given for x in (row if isinstance(row, list | tuple) else [row])]
        require(len(flat) in (3, 6, 12, 16) and all(map(is_number, flat)), key, given, TRANSFORMS)
        matrix = np.eye(4)
        if len(flat) <= 6:
            in_radians = all(abs(angle) < 7 for angle in flat[3:])
            require(in_radians, key, given, "a shift in metres, and angles in radians")
            matrix[:3, :3], matrix[:3, 3] = _rotation(*flat[3:]), flat[:3]
        else:
            matrix.ravel()[: len(flat)] = flat
        turn = matrix[:3, :3] / max(float(np.linalg.norm(matrix[:3, 2])), 1e-30)
        rigid = (
            np.allclose(turn.T @ turn, np.eye(3), atol=0.02) and (matrix[3] == (0, 0, 0, 1)).all()
        )
        require(rigid, key, given, "rows that turn, shift and evenly scale, ending in [0, 0, 0, 1]")
        expected = "one that tilts z by under 45 degrees or turns it over, as boxes have only a yaw"
        require(abs(turn[2, 2]) > LEAST_UPRIGHT, key, given, expected)
        return matrix


def _rotation(roll: float = 0, pitch: float = 0, yaw: float = 0) -> Array:
    """About the fixed x, y and z axes in that order, as in ROS."""
    rotation = np.eye(3)
    for axis, angle in enumerate((roll, pitch, yaw)):
        plane = [(axis + 1) % 3, (axis + 2) % 3]
        turn = np.eye(3)
        turn[np.ix_(plane, plane)] = [np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]
        rotation = turn @ rotation
    return rotation


def _carry(boxes: Array, matrix: Array) -> Array:
    """Boxes stay upright, headed as their fronts are seen from above."""
    turn, yaw = matrix[:3, :3], boxes[:, 6].astype(np.float64)
    ahead = turn[:2, :2] @ np.array([np.cos(yaw), np.sin(yaw)])
    centres, sizes = boxes[:, :3] @ turn.T + matrix[:3, 3], boxes[:, 3:6] * np.linalg.norm(turn[2])
    return np.column_stack([centres, sizes, wrap_angle(np.arctan2(ahead[1], ahead[0]))])


AS_STORED = Mount()
