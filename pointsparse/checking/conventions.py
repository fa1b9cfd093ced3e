"""Signs that labels follow another box convention: converted, they would hold more of an object."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pointsparse.geometry.boxes import points_in_boxes
from pointsparse.kernels import Array

SIDES = ("length", "width", "height")
SLACK = 0.04  # of a box's size, as a tight box has its points on its faces
ABOVE_GROUND = 0.15  # metres
FEWEST_POINTS, CLEARLY_MORE = 10, 1.15


@dataclass(frozen=True)
class Trial:
    fault: str
    remedy: str
    convert: Callable[[Array], Array]  # one box, with the fault undone


def _lifted(heights: float) -> Callable[[Array], Array]:
    return lambda box: box + np.eye(7)[2] * heights * box[5]


def _turned(turn: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda box: np.append(box[:6], turn(box[6]))


def _reordered(order: tuple[int, ...]) -> Trial:
    moved = [side for place, side in enumerate(SIDES) if order[place] != place]
    fault = f"{' and '.join(moved)} seem swapped" if len(moved) == 2 else "the sizes seem swapped"
    fault += ", or headings a quarter turn off" * (order == (1, 0, 2))
    columns = [0, 1, 2, *(3 + side for side in order), 6]
    remedy = "write length (along the heading), width, height"
    return Trial(fault, remedy, lambda box: box[columns])


IN_DEGREES = Trial("yaw seems to be in degrees", "set dataset.angles=degrees", _turned(np.radians))
TRIALS = (
    Trial("z seems to be the box's bottom", "add half the height to give its centre", _lifted(0.5)),
    Trial(
        "z seems to be the box's top", "take off half the height to give its centre", _lifted(-0.5)
    ),
    *map(_reordered, list(itertools.permutations(range(3)))[1:]),
    IN_DEGREES,
    Trial("yaw seems to be read as degrees", "set dataset.angles=radians", _turned(np.degrees)),
    Trial("yaw seems to turn clockwise", "negate it", _turned(np.negative)),
)


def try_conventions(points: Array, box: Array) -> tuple[Array, float]:
    """The points off the ground in `box`, then in each trial's; and the height of that ground."""
    reach = 1.5 * box[3:6].max() + 0.5
    around = points[points_in_boxes(points, np.array([[*box[:3], reach, reach, 2 * reach, 0]]))[0]]
    if len(around) < FEWEST_POINTS:
        return np.zeros(len(TRIALS) + 1), np.nan
    ground = float(np.quantile(around[:, 2], 0.03))
    body = around[around[:, 2] > ground + min(ABOVE_GROUND, box[3:6].min() / 3)]
    boxes = np.array([box, *(trial.convert(box) for trial in TRIALS)])
    boxes[:, 3:6] *= 1 + 2 * SLACK
    return points_in_boxes(body, boxes).sum(axis=1), ground


def likeliest_fault(counts: Array) -> tuple[Trial, int, int] | None:
    """From rows of those counts: a trial, the labels that it clearly betters, and those tried."""
    counts = counts[counts.max(axis=1) >= FEWEST_POINTS]
    if not len(counts):
        return None
    given, tried = counts[:, :1], counts[:, 1:]
    wins = (tried > CLEARLY_MORE * given + 2).sum(axis=0)
    losses = (given > CLEARLY_MORE * tried + 2).sum(axis=0)
    convincing = (wins >= max(3, 0.3 * len(counts))) & (wins > 4 * losses)
    held = (tried / counts.max(axis=1, keepdims=True)).mean(axis=0)
    best = int((held * convincing).argmax())
    return (TRIALS[best], int(wins[best]), len(counts)) if convincing[best] else None
