"""Random changes to a training frame."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from pointsparse.data.frame import Frame
from pointsparse.data.pasting import ObjectBank
from pointsparse.data.pasting_in_view import paste_in_view
from pointsparse.errors import fraction, is_count, numbers, require
from pointsparse.geometry.boxes import in_any_box, rotate_z, wrap_angle

PATCH = 5.0  # metres
CONTEXT = np.array([0, 0, 0, 2, 2, 100, 0])  # added to a box, it covers what is always kept


@dataclass
class Augmentation:
    paste: dict[str, int] = field(default_factory=dict)  # per class, the scan's own included
    clutter: dict[str, int] = field(default_factory=dict)  # likewise, of classes not to be detected
    occlusion: bool = False  # whether pasted objects hide what is behind them, and are hidden
    stretch: float = 0.0  # with occlusion: the standard deviation of the log of each pasted size
    background: float = 1.0  # the share that is kept of the patches away from objects
    lift: float = 0.0  # the standard deviation of a shift in z, in metres
    flip: float = 0.5  # the chance of mirroring y
    rotation: float = math.pi / 4  # the largest turn about z, in radians
    scale: list[float] = field(default_factory=lambda: [0.95, 1.05])

    def check(self) -> None:
        for key, totals in ("paste", self.paste), ("clutter", self.clutter):
            for name, total in totals.items():
                require(is_count(total, 0), f"augment.{key}.{name}", total, "0 or more")
        fraction("augment.background", self.background)
        fraction("augment.stretch", self.stretch)
        require(0 <= self.lift < math.inf, "augment.lift", self.lift, "0 or more")
        fraction("augment.flip", self.flip)
        require(0 <= self.rotation <= 3.15, "augment.rotation", self.rotation, "0 to pi radians")
        low, high = numbers("augment.scale", self.scale, 2)
        require(0 < low <= high, "augment.scale", self.scale, "[low, high], above 0")

    def apply(self, frame: Frame, bank: ObjectBank | None, rng: np.random.Generator) -> Frame:
        if bank is not None and self.occlusion:
            frame = paste_in_view(bank, frame, self.stretch, rng)
        elif bank is not None:
            frame = bank.paste(frame, rng)
        if self.background < 1:
            frame = _thin_background(frame, self.background, rng)
        # Shuffled, since a voxel may keep only its first few points.
        points = frame.points.take(rng.permutation(len(frame.points)), axis=0)
        boxes = frame.boxes.copy()
        if rng.random() < self.flip:
            points[:, 1] *= -1
            boxes[:, [1, 6]] *= -1
        turn = rng.uniform(-self.rotation, self.rotation)
        zoom = rng.uniform(self.scale[0], self.scale[1])
        with np.errstate(invalid="ignore", over="ignore"):  # the grid drops non-finite points
            points = rotate_z(points, turn) * np.array([zoom, zoom, zoom, 1], np.float32)
        boxes = rotate_z(boxes, turn)
        boxes[:, :6] *= zoom
        boxes[:, 6] = wrap_angle(boxes[:, 6] + turn)
        if self.lift:
            lift = rng.normal(0, self.lift)
            points[:, 2] += lift
            boxes[:, 2] += lift
        return Frame(frame.id, points, boxes, frame.labels)


def _thin_background(frame: Frame, share: float, rng: np.random.Generator) -> Frame:
    """A sparse network's step then costs less, and cut-off walls are new things to reject."""
    kept = rng.random((64, 64)) < share
    with np.errstate(invalid="ignore"):
        x, y = (
            np.floor(frame.points[:, a] / PATCH + rng.random()).astype(int) & 63 for a in (0, 1)
        )
    near = in_any_box(frame.points, frame.boxes + CONTEXT)
    return replace(frame, points=frame.points.compress(near | kept[x, y], axis=0))
