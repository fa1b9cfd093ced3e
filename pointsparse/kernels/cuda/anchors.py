"""Matching a grid of axis-aligned anchors to labelled boxes."""

from typing import Any

import numpy as np

from pointsparse.kernels.arrays import BACKGROUND, IGNORED, TIE, Array
from pointsparse.kernels.cuda.intrinsics import inlined, thread
from pointsparse.kernels.cuda.launch import Doubles, Int32s, empty, kernel

FIELDS = 5  # in a row of the anchors, and of the boxes


def match_anchors(xs: Array, ys: Array, anchors: Array, boxes: Array) -> Array:
    grid = (xs, len(xs), ys, len(ys), anchors, len(anchors))
    row_best = empty((len(boxes), len(ys) * len(anchors)), np.float64)
    _best_in_rows.over(row_best.size, *grid, boxes, row_best)
    box_best = row_best.max(axis=1) if len(boxes) else empty((0,), np.float64)
    matches = empty((len(ys), len(xs), len(anchors)), np.int32)
    _match.over(matches.size, *grid, boxes, len(boxes), box_best, matches)
    return matches


@inlined
def _overlap(centre: float, extent: float, other_centre: float, other_extent: float) -> float:
    shared = min((extent + other_extent) / 2 - abs(centre - other_centre), extent, other_extent)
    return max(shared, 0.0)


@inlined
def _iou(anchors: Array, a: int, x: float, y: float, boxes: Array, box: int) -> Any:
    a, box = a * FIELDS, box * FIELDS
    length, width = boxes[box + 1], boxes[box + 2]
    shared = _overlap(boxes[box + 4], width, y, anchors[a + 2])
    shared *= _overlap(boxes[box + 3], length, x, anchors[a + 1])
    if anchors[a] != boxes[box] or shared <= 0:
        return 0.0
    return shared / (length * width + anchors[a + 1] * anchors[a + 2] - shared)


@kernel(doubles=True)
def _best_in_rows(
    count: int,
    xs: Doubles,
    width: int,
    ys: Doubles,
    height: int,
    anchors: Doubles,
    per_cell: int,
    boxes: Doubles,
    row_best: Doubles,
) -> None:
    if thread() < count:
        rest, a = divmod(thread(), per_cell)
        box, row = divmod(rest, height)
        best = 0.0
        for column in range(width):
            best = max(best, _iou(anchors, a, xs[column], ys[row], boxes, box))
        row_best[thread()] = best


@kernel(doubles=True)
def _match(
    count: int,
    xs: Doubles,
    width: int,
    ys: Doubles,
    height: int,
    anchors: Doubles,
    per_cell: int,
    boxes: Doubles,
    box_count: int,
    box_best: Doubles,
    matches: Int32s,
) -> None:
    if thread() < count:
        cell, a = divmod(thread(), per_cell)
        row, column = divmod(cell, width)
        best, best_box, positive = 0.0, BACKGROUND, False
        for box in range(box_count):
            iou = _iou(anchors, a, xs[column], ys[row], boxes, box)
            if iou > 0:
                positive |= iou >= anchors[a * FIELDS + 3] or iou >= box_best[box] - TIE
                if iou > best:
                    best, best_box = iou, box
        doubtful = best > 0 and best >= anchors[a * FIELDS + 4]
        matches[thread()] = best_box if positive else IGNORED if doubtful else BACKGROUND
