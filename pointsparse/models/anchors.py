"""Anchor boxes: where they stand, which label each predicts, and how boxes are coded by them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pointsparse import kernels
from pointsparse.errors import InputError, fraction, is_number, numbers, require
from pointsparse.geometry.boxes import wrap_angle
from pointsparse.kernels import Array

YAWS = (0.0, 1.57)
DIRECTION_OFFSET = 0.78539  # the two direction bins meet on a diagonal, where few objects point
MAX_LOG_RATIO = 5.0  # keeps an untrained network's sizes finite
_EXAMPLE = "{size:[5,1.9,2.2],bottom:-1.8,positive_iou:0.6,negative_iou:0.45}"


class Anchors:
    """One anchor per class and yaw at every `(ys[row], xs[column])`, numbered row-major."""

    def __init__(
        self, classes: Sequence[str], settings: Mapping[str, Any], xs: Array, ys: Array
    ) -> None:
        self.xs, self.ys = xs, ys
        shapes, rules = [], []
        for label, name in enumerate(classes):
            size, bottom, thresholds = _class_settings(name, settings)
            for yaw in YAWS:
                shapes.append([bottom + size[2] / 2, *size, yaw])
                rules.append([label, *(size[1::-1] if yaw else size[:2]), *thresholds])
        self._shapes, self._rules = np.array(shapes), np.array(rules)
        self.per_cell = len(shapes)

    def __len__(self) -> int:
        return len(self.xs) * len(self.ys) * self.per_cell

    def boxes(self, index: Array) -> Array:
        xs, ys, shapes = (kernels.beside(x, index) for x in (self.xs, self.ys, self._shapes))
        cell, kind = np.divmod(index, self.per_cell)
        row, column = np.divmod(cell, len(xs))
        return np.column_stack([xs[column], ys[row], shapes[kind]])

    def match(self, boxes: Array, labels: Array, device: str = "cpu") -> Array:
        """For each anchor, the row of the box it predicts; negative if background or `IGNORED`.

        Overlap is bird's-eye IoU within a class, after turning each box to its nearest axis.
        """
        sideways = np.abs(np.sin(boxes[:, 6:7])) > np.sqrt(0.5)
        extents = np.where(sideways, boxes[:, [4, 3]], boxes[:, [3, 4]])
        rows = np.ascontiguousarray(np.column_stack([labels, extents, boxes[:, :2]]), np.float64)
        operands = (kernels.move(x, device) for x in (self.xs, self.ys, self._rules, rows))
        return kernels.match_anchors(*operands).reshape(-1)


def encode(boxes: Array, anchors: Array) -> tuple[Array, Array]:
    """`[M, 7]` residuals and `[M]` direction bins."""
    offsets = (boxes[:, :3] - anchors[:, :3]) / _offset_units(anchors)
    ratios = np.log(boxes[:, 3:6] / anchors[:, 3:6])
    backwards = (boxes[:, 6] - DIRECTION_OFFSET) % (2 * np.pi) >= np.pi
    return np.column_stack([offsets, ratios, boxes[:, 6] - anchors[:, 6]]), backwards.astype(int)


def decode(residuals: Array, directions: Array, anchors: Array) -> Array:
    """The inverse of `encode`. The residual gives yaw up to half a turn, and the bin the rest."""
    centres = anchors[:, :3] + residuals[:, :3] * _offset_units(anchors)
    sizes = anchors[:, 3:6] * np.exp(np.clip(residuals[:, 3:6], -MAX_LOG_RATIO, MAX_LOG_RATIO))
    axis = (anchors[:, 6] + residuals[:, 6] - DIRECTION_OFFSET) % np.pi + DIRECTION_OFFSET
    return np.column_stack([centres, sizes, wrap_angle(axis + np.pi * directions)])


def _offset_units(anchors: Array) -> Array:
    diagonal = np.hypot(anchors[:, 3], anchors[:, 4])
    return np.column_stack([diagonal, diagonal, anchors[:, 5]])


def _class_settings(
    name: str, settings: Mapping[str, Any]
) -> tuple[tuple[float, ...], float, list[float]]:
    require(isinstance(settings, Mapping), "model.head.anchors", settings, "given per class")
    key = f"model.head.anchors.{name}"
    if name not in settings:
        raise InputError(
            f"dataset.classes has {name}, but only {', '.join(settings)} have anchors; "
            f"add one, like '+{key}={_EXAMPLE}'"
        )
    anchor = settings[name]
    limits = ("positive_iou", "negative_iou")
    complete = isinstance(anchor, Mapping) and set(anchor) == {"size", "bottom", *limits}
    require(complete, key, anchor, f"like {_EXAMPLE}")
    size = numbers(f"{key}.size", anchor["size"], 3)
    require(min(size) > 0, f"{key}.size", size, "a positive length, width and height")
    require(is_number(anchor["bottom"]), f"{key}.bottom", anchor["bottom"], "a height in metres")
    return size, anchor["bottom"], [fraction(f"{key}.{limit}", anchor[limit]) for limit in limits]
