"""Matching a grid of axis-aligned anchors to labelled boxes."""

import numpy as np

from pointsparse.kernels.arrays import BACKGROUND, IGNORED, TIE, Array
from pointsparse.kernels.cpu.jit import serial


@serial
def match_anchors(xs: Array, ys: Array, anchors: Array, boxes: Array) -> Array:
    """int32 `[H, W, A]`: the box that each anchor must predict, `BACKGROUND` or `IGNORED`.

    Rows of `anchors` are (class, x extent, y extent, positive IoU, negative IoU), and rows of
    `boxes` are (class, x extent, y extent, x, y). A box also takes its best anchors, however poor.
    """
    best_iou = np.zeros((len(ys), len(xs), len(anchors)))
    best_box = np.empty(best_iou.shape, np.int32)
    matches = np.full(best_iou.shape, BACKGROUND, np.int32)
    box_best = np.zeros(len(boxes))
    for deciding in range(2):  # the first sweep finds the maxima that the second compares with
        for box in range(len(boxes)):
            label, length, width, x, y = boxes[box]
            for a in range(len(anchors)):
                anchor_label, anchor_length, anchor_width, positive, negative = anchors[a]
                if anchor_label != label:
                    continue
                areas = length * width + anchor_length * anchor_width
                for row in range(len(ys)):
                    across = _overlap(y, width, ys[row], anchor_width)
                    for column in range(len(xs) if across > 0 else 0):
                        shared = across * _overlap(x, length, xs[column], anchor_length)
                        if shared <= 0:
                            continue
                        iou, place = shared / (areas - shared), (row, column, a)
                        if not deciding:
                            box_best[box] = max(box_best[box], iou)
                            if iou > best_iou[place]:
                                best_iou[place], best_box[place] = iou, box
                        elif iou >= positive or iou >= box_best[box] - TIE:
                            matches[place] = best_box[place]
                        elif iou >= negative and matches[place] == BACKGROUND:
                            matches[place] = IGNORED
    return matches


@serial
def _overlap(centre: float, extent: float, other_centre: float, other_extent: float) -> float:
    return min((extent + other_extent) / 2 - abs(centre - other_centre), extent, other_extent)
