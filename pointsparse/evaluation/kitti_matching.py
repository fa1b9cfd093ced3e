"""The two matching passes of KITTI's devkit, over all frames at once.

Frame f owns labels `bounds[f, 0]:bounds[f + 1, 0]`, detections `bounds[f, 1]:bounds[f + 1, 1]`,
and a row-major `[labels, detections]` block of `overlaps` that starts at `bounds[f, 2]`.
"""

import math

import numpy as np

from pointsparse.kernels import Array
from pointsparse.kernels.cpu.jit import serial

# An ignored label or detection can absorb a match, but is never a hit, a miss or a false alarm.
COUNTED, IGNORED, OTHER_CLASS = 0, 1, 2


@serial
def hit_scores(
    bounds: Array, overlaps: Array, limit: float, labels: Array, detections: Array, scores: Array
) -> Array:
    """Pass 1: labels in file order each take the free match of highest score."""
    taken = np.zeros(len(detections), np.bool_)
    found, count = np.empty(len(labels)), 0
    for frame in range(len(bounds) - 1):
        first, stop = bounds[frame, 1], bounds[frame + 1, 1]
        for label in range(bounds[frame, 0], bounds[frame + 1, 0]):
            if labels[label] == OTHER_CLASS:
                continue
            row = bounds[frame, 2] + (label - bounds[frame, 0]) * (stop - first) - first
            best = -1
            for d in range(first, stop):
                free = detections[d] != OTHER_CLASS and not taken[d] and overlaps[row + d] > limit
                if free and (best < 0 or scores[d] > scores[best]):
                    best = d
            if best >= 0:
                taken[best] = True
                if labels[label] == COUNTED and detections[best] == COUNTED:
                    found[count] = scores[best]
                    count += 1
    return found[:count]


@serial
def tally(
    bounds: Array,
    overlaps: Array,
    limit: float,
    labels: Array,
    detections: Array,
    scores: Array,
    threshold: float,
    excused: Array,
    label_alpha: Array,
    detection_alpha: Array,
) -> tuple[int, int, float]:
    """Pass 2: hits, false alarms and summed heading similarity of scores from `threshold` up.

    Each label takes the free match of highest overlap, and an ignored one only for want of any.
    """
    free = np.empty(len(detections), np.bool_)
    for d in range(len(detections)):
        free[d] = (detections[d] != OTHER_CLASS) & (scores[d] >= threshold)
    hits, false_alarms, similarity = 0, 0, 0.0
    for frame in range(len(bounds) - 1):
        first, stop = bounds[frame, 1], bounds[frame + 1, 1]
        for label in range(bounds[frame, 0], bounds[frame + 1, 0]):
            if labels[label] == OTHER_CLASS:
                continue
            row = bounds[frame, 2] + (label - bounds[frame, 0]) * (stop - first) - first
            best, best_merit = -1, -1.0
            for d in range(first, stop):
                if overlaps[row + d] > limit and free[d]:
                    merit = overlaps[row + d] if detections[d] == COUNTED else 0.0
                    if merit > best_merit:
                        best, best_merit = d, merit
            if best >= 0:
                free[best] = False
                if labels[label] == COUNTED and detections[best] == COUNTED:
                    hits += 1
                    similarity += (1 + math.cos(label_alpha[label] - detection_alpha[best])) / 2
    for d in range(len(detections)):
        false_alarms += free[d] & (detections[d] == COUNTED) & (not excused[d])
    return hits, false_alarms, similarity
