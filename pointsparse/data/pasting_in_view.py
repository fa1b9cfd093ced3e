"""Pasting objects on free ground, where they are partly hidden and cast shadows like real ones."""

import numpy as np

from pointsparse import kernels
from pointsparse.data.frame import Frame
from pointsparse.data.pasting import ObjectBank, lifts_to_ground
from pointsparse.geometry.boxes import ious, rotate_z
from pointsparse.kernels import Array

TRIES = 3  # candidates for each object that is wanted
MOST_TRIES = 2000
TURN = 0.1  # radians, one standard deviation
GROUND_SAMPLING = 4  # one point in so many is enough for a first estimate


def paste_in_view(
    bank: ObjectBank, frame: Frame, stretch: float, rng: np.random.Generator
) -> Frame:
    names = np.array(list(bank.objects))
    wanted = np.array([bank.totals[name] - (frame.labels == name).sum() for name in names])
    tries = np.minimum(TRIES * wanted.clip(0), [len(bank.objects[name]) for name in names])
    kinds = rng.permutation(np.repeat(np.arange(len(names)), tries))[:MOST_TRIES]
    if not len(kinds):
        return frame
    points, bounds, boxes = _vary(
        [bank.draw(name, rng) for name in names[kinds]], frame, stretch, rng
    )
    free = ious(boxes, frame.boxes)[0].sum(axis=1) == 0
    collisions = ious(boxes, boxes)[0] > 0
    standing, scene, seen = kernels.stand_objects(
        frame.points, points, bounds, boxes, kinds, wanted, free, collisions
    )
    pasted = Frame(
        frame.id,
        np.vstack([frame.points.compress(scene, axis=0), points.compress(seen, axis=0)]),
        np.vstack([frame.boxes, boxes[standing]]),
        np.concatenate([frame.labels, names[kinds[standing]]]),
    )
    return pasted.keep_objects(pasted.point_counts() > 0)


def _vary(
    objects: list[tuple[Array, Array]], frame: Frame, stretch: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Their points, the bounds of each, and their boxes: stretched, mirrored and turned."""
    stored, clouds = np.array([box for box, _ in objects]), [cloud for _, cloud in objects]
    boxes = stored.copy()
    boxes[:, 3:6] *= np.exp(rng.normal(0, stretch, (len(boxes), 3)))
    mirrors, turns = rng.choice((-1, 1), len(boxes)), rng.normal(0, TURN, len(boxes))
    boxes[:, [1, 6]] *= mirrors[:, None]
    boxes = rotate_z(boxes, turns)  # about the sensor, so that each shows it the same side
    boxes[:, 6] += turns
    boxes[:, 2] += lifts_to_ground(frame.points[::GROUND_SAMPLING], boxes)
    bounds = np.cumsum([0, *map(len, clouds)])
    return (
        kernels.carry_points(np.concatenate(clouds), bounds, stored, boxes, mirrors),
        bounds,
        boxes,
    )
