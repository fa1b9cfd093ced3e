"""Finding a box convention that labels and detections disagree on, by trying the usual ones."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pointsparse.evaluation.breakdown import Breakdown, paired_ious, raised
from pointsparse.evaluation.comparison import NONE, Comparison, look_up
from pointsparse.kernels import Array

TRIAL_FRAMES = 60
CONVINCING_AP = 20
SIDES = ("length", "width", "height")
ORIGINS = "z is the box's centre in the LiDAR frame; KITTI's files give the bottom, and y is down"
ORDERS = "sizes are length, width, height in the LiDAR frame, but h, w, l in KITTI's files"
ANGLES = "yaw is in radians, anticlockwise from +x; KITTI's rotation_y is -yaw - pi/2"
AXES = "x is forward and y left in the LiDAR frame; in KITTI's files x is right and z forward"


@dataclass(frozen=True)
class Trial:
    fault: str
    convention: str  # the one that the fault breaks
    boxes: Array  # the detections, with the fault undone
    weight: float = 1.0


@dataclass(frozen=True)
class Mismatch:
    fault: str
    convention: str
    ap: float  # once the detections are converted
    frames: int  # on which that was measured


def find_mismatch(breakdown: Breakdown, class_index: int) -> Mismatch | None:
    """The conversion of one class's detections that fits its labels best, if it is convincing."""
    whole = breakdown.comparison
    frames = np.unique(whole.labels.frames[whole.labels.counted_in(class_index)])
    frames = frames[:: -(-len(frames) // TRIAL_FRAMES)]
    labels, found = (
        objects.select((objects.classes == class_index) & np.isin(objects.frames, frames))
        for objects in (whole.labels, whole.found)
    )
    best, best_fit = None, 0.0
    for trial in _trials(found.boxes, _usual_offset(breakdown, class_index)):
        converted = replace(whole, labels=labels, found=replace(found, boxes=trial.boxes))
        ap, fit = converted.curve(class_index).ap, trial.weight * _fit(converted)
        if ap >= CONVINCING_AP and fit > best_fit:
            best, best_fit = Mismatch(trial.fault, trial.convention, ap, len(frames)), fit
    return best if best and best.fault else None


def _fit(comparison: Comparison) -> float:
    """The hits' IoU, weighed by axis: alone, it cannot tell swapped sides from a quarter turn."""
    hits = comparison.outcomes("3d")[0]
    boxes = comparison.found.boxes[hits]
    truth = comparison.labels.boxes[comparison.matches["3d"][hits]]
    return float((paired_ious(boxes, truth) * (1 + np.abs(np.cos(boxes - truth)[:, 6]))).sum())


def _usual_offset(breakdown: Breakdown, class_index: int) -> Array:
    """The median step from a label's centre to that of the detection which answers for it."""
    labels, found = breakdown.comparison.labels, breakdown.comparison.found
    answered = labels.counted_in(class_index)
    answered &= look_up(found.classes, breakdown.answers, NONE) == class_index
    steps = found.boxes[breakdown.answers[answered], :3] - labels.boxes[answered, :3]
    return np.median(steps, axis=0) if len(steps) else np.zeros(3)


def _trials(boxes: Array, offset: Array) -> Iterator[Trial]:
    yield Trial("", "", boxes, weight=1.5)  # the frames tried may just be easier than the rest
    for heights, fault in (
        (-0.5, "half their height above"),
        (0.5, "half their height below"),
        (-1.0, "their whole height above"),
        (1.0, "their whole height below"),
    ):
        yield Trial(f"the detections sit {fault} the labels", ORIGINS, raised(boxes, heights))
    for order in list(itertools.permutations(range(3)))[1:]:
        moved = [side for place, side in enumerate(SIDES) if order[place] != place]
        fault = (
            f"{' and '.join(moved)} are swapped" if len(moved) == 2 else "the sizes are misordered"
        )
        for anchor in 0.0, 0.5:  # the file fixed either the centre or the bottom
            sized = raised(boxes, -anchor)
            sized[:, 3:6] = sized[:, 3:6][:, order]
            yield Trial(fault, ORDERS, raised(sized, anchor))
    yaw = boxes[:, 6]
    for fault, turned in (
        ("headings are a quarter turn off", yaw + np.pi / 2),
        ("headings turn the wrong way", -yaw),
        ("headings turn the wrong way and from another axis", -yaw - np.pi / 2),
        ("headings are in degrees", np.radians(yaw)),
        ("headings are in degrees", np.radians(yaw + np.pi / 2) - np.pi / 2),  # as rotation_y
    ):
        yield Trial(fault, ANGLES, np.column_stack([boxes[:, :6], turned]))
    for turn in -1, 1:
        yield Trial("left and right are mirrored", AXES, boxes * [1, -1, 1, 1, 1, 1, turn])
    forward, left, up = offset.round(2) + 0.0
    yield Trial(
        f"the detections are shifted by {forward:g} m forward, {left:g} m left and {up:g} m up",
        "check the calibration, and that the sensor is as high as in training",
        boxes - [*offset, 0, 0, 0, 0],
        weight=0.8,  # it is fitted to the data, so it would beat the convention behind it
    )
