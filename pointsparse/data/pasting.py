"""Pasting labelled objects from other scans into a training frame (Yan et al., 2018)."""

import itertools
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from pointsparse.data.frame import Frame
from pointsparse.geometry.boxes import in_any_box, ious, masks
from pointsparse.kernels import Array

MIN_POINTS = 5
GROUND_CELL = 2.0  # metres
GROUND_NEIGHBOURS = 8


class ObjectBank:
    """The objects of some frames, held in memory, to fill each scan up to `totals` per class.

    An object is stored once, and never if its box is among `held_out`, so a second dataset that
    repeats a validation frame cannot leak it.
    """

    def __init__(
        self, frames: Iterable[Frame], totals: Mapping[str, int], held_out: Iterable[Array] = ()
    ) -> None:
        self.totals = totals
        self.objects: dict[str, list[tuple[Array, Array]]] = {name: [] for name in totals}
        seen = {_identity(box) for boxes in held_out for box in boxes}
        for frame in frames:
            inside = masks(frame.points, frame.boxes)
            for box, label, mask in zip(frame.boxes, frame.labels, inside, strict=True):
                if label in totals and mask.sum() >= MIN_POINTS and _identity(box) not in seen:
                    seen.add(_identity(box))
                    self.objects[label].append((box, frame.points[mask]))

    def paste(self, frame: Frame, rng: np.random.Generator) -> Frame:
        """Objects keep their x and y, since how a LiDAR sees them depends on where they are."""
        drawn = []
        for name, stored in self.objects.items():
            wanted = np.clip(self.totals[name] - (frame.labels == name).sum(), 0, len(stored))
            drawn += [(name, *stored[i]) for i in rng.choice(len(stored), wanted, replace=False)]
        if not drawn:
            return frame
        names, boxes, clouds = zip(*drawn, strict=True)
        candidates = np.array(boxes)
        free = ious(candidates, frame.boxes)[0].sum(axis=1) == 0
        collisions = ious(candidates, candidates)[0] > 0
        for index in range(len(drawn)):
            if free[index]:
                free[index + 1 :] &= ~collisions[index, index + 1 :]
        pasted = candidates[free]
        lifts = lifts_to_ground(frame.points, pasted)
        pasted[:, 2] += lifts
        points = [frame.points[~in_any_box(frame.points, pasted)]]
        for cloud, lift in zip(itertools.compress(clouds, free), lifts, strict=True):
            points.append(cloud + np.array([0, 0, lift, 0], np.float32))
        labels = np.concatenate([frame.labels, np.array(names)[free]])
        return Frame(frame.id, np.vstack(points), np.vstack([frame.boxes, pasted]), labels)

    def draw(self, name: str, rng: np.random.Generator) -> tuple[Array, Array]:
        """One object's box and points."""
        chances = self._cumulative_chances[name]
        return self.objects[name][int(np.searchsorted(chances, rng.random() * chances[-1]))]

    @cached_property
    def _cumulative_chances(self) -> dict[str, Array]:
        """Boxes of one size are one object in many frames. It must not crowd out the rest."""
        chances = {}
        for name, stored in self.objects.items():
            sizes = np.reshape([box[3:6].round(3) for box, _ in stored], (-1, 3))
            _, same, counts = np.unique(sizes, axis=0, return_inverse=True, return_counts=True)
            chances[name] = np.cumsum(counts[same.ravel()] ** -0.5)
        return chances


def _identity(box: Array) -> bytes:
    return box.round(3).tobytes()


def lifts_to_ground(points: Array, boxes: Array) -> Array:
    """How far up each box must move to stand on the ground, estimated from the scan itself.

    The lowest point of a 2 m cell is usually ground, and else above it. So take the lower quartile
    of the nearest cells.
    """
    points = points[(np.abs(points[:, :3]) < 1000).all(axis=1)]
    if not len(points):
        return np.zeros(len(boxes))
    cells = np.floor(points[:, :2] / GROUND_CELL).astype(np.int64)
    _, member, cell = np.unique(cells[:, 0] * 4096 + cells[:, 1], True, True)
    lowest = np.full(len(member), np.inf, np.float32)
    np.minimum.at(lowest, cell, points[:, 2])
    distances = np.linalg.norm(boxes[:, None, :2] - (cells[member] + 0.5) * GROUND_CELL, axis=2)
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :GROUND_NEIGHBOURS]
    ground = np.sort(lowest[nearest], axis=1)[:, nearest.shape[1] // 4]
    lifts: Array = ground - (boxes[:, 2] - boxes[:, 5] / 2)
    return lifts
