"""SECOND's anchor head, with its targets, loss and decoding."""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import fraction, is_count, require
from pointsparse.geometry.boxes import nms
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models.anchors import Anchors, decode, encode
from pointsparse.models.stages import Stage, every_cell
from pointsparse.nn.functional import cross_entropy, sigmoid_focal_loss, smooth_l1
from pointsparse.sparse.tensor import SparseTensor

PRIOR = 0.01  # the score that every anchor starts with
BOX_WEIGHT, DIRECTION_WEIGHT = 2.0, 0.2
SMOOTH_L1_BETA = 1 / 9
MAX_CANDIDATES = 4096


@dataclass(frozen=True)
class AnchorPredictions:
    """For B frames of A anchors."""

    class_logits: Tensor  # [B, A, classes]
    residuals: Tensor  # [B, A, 7]
    direction_logits: Tensor  # [B, A, 2]


@dataclass(frozen=True)
class AnchorTargets:
    """P anchors are positive. A frame's weights are 1 / its positives, averaged over the batch."""

    is_class: Array  # bool [B, A, classes]
    class_weights: Array  # [B, A, 1], 0 where ignored
    positives: tuple[Array, ...]  # frame [P] and anchor [P]
    weights: Array  # [P]
    residuals: Array  # [P, 7]
    directions: Array  # [P]


class AnchorHead(nn.Module):
    """Reads a `[B, H, W, C]` map, `map_shape` in size, whose cells are `stride` voxels apart.

    `placement="edges"` spaces anchors evenly from one edge of the map to the other, as published.
    `"cells"` puts each at the centre of what its cell sees, which matters on a coarse grid.
    """

    def __init__(
        self,
        in_channels: int,
        sensor: Sensor,
        map_shape: Sequence[int],
        stride: int,
        *,
        anchors: Mapping[str, Any],
        placement: str,
        score_threshold: float,
        nms_iou: float,
        max_boxes: int,
    ) -> None:
        require(
            placement in ("edges", "cells"), "model.head.placement", placement, "edges or cells"
        )
        require(is_count(max_boxes), "model.head.max_boxes", max_boxes, "a positive whole number")
        self.score_threshold = fraction("model.head.score_threshold", score_threshold)
        self.nms_iou, self.max_boxes = fraction("model.head.nms_iou", nms_iou), max_boxes
        self.classes, self.grid = sensor.classes, sensor.grid
        xs, ys = (
            self.grid.range[axis] + self.grid.voxel_size[axis] * _positions(n, stride, placement)
            for axis, n in enumerate(reversed(map_shape))
        )
        self.anchors = Anchors(self.classes, anchors, xs, ys)
        self.classify, self.locate, self.orient = (
            nn.Linear(in_channels, self.anchors.per_cell * n) for n in (len(self.classes), 7, 2)
        )

    def reset_parameters(self, rng: np.random.Generator) -> None:
        for layer, deviation in (self.classify, 0.01), (self.locate, 0.001), (self.orient, 0.01):
            layer.weight.set_value(rng.normal(0, deviation, layer.weight.shape))
        if (bias := self.classify.bias) is not None:
            bias.set_value(np.full(bias.shape, math.log(PRIOR / (1 - PRIOR))))

    def stage(self, lattice: Lattice) -> Stage:
        """A cell's features are the class logits, the residuals, then the direction logits."""
        widths = [self.anchors.per_cell * n for n in (len(self.classes), 7, 2)]

        def join(predictions: AnchorPredictions) -> SparseTensor:
            parts = (x.reshape((1, *lattice.shape, -1)) for x in vars(predictions).values())
            return every_cell(ops.concat(list(parts), axis=-1))

        def split(sites: SparseTensor) -> AnchorPredictions:
            cells, ends = sites.to_dense(), itertools.pairwise(np.cumsum([0, *widths]).tolist())
            return self._per_anchor(cells[..., start:stop] for start, stop in ends)

        return Stage("head", self, lattice, sum(widths), join, split)

    def forward(self, features: Tensor) -> AnchorPredictions:
        return self._per_anchor(f(features) for f in (self.classify, self.locate, self.orient))

    def _per_anchor(self, maps: Iterable[Tensor]) -> AnchorPredictions:
        anchors, per_cell = len(self.anchors), self.anchors.per_cell
        return AnchorPredictions(
            *(x.reshape((len(x), anchors, x.shape[-1] // per_cell)) for x in maps)
        )

    def targets(self, frames: Sequence[Frame]) -> AnchorTargets:
        like, device = self.classify.weight.array, self.classify.weight.device
        match = kernels.empty((len(frames), len(self.anchors)), np.int32, like)
        boxes, labels, starts = [np.zeros((0, 7))], [np.zeros(0, int)], [0]
        for sample, frame in enumerate(frames):
            wanted = np.isin(frame.labels, self.classes) & self.grid.contains(frame.boxes)
            boxes.append(frame.boxes[wanted])
            labels.append(
                np.array([self.classes.index(name) for name in frame.labels[wanted]], int)
            )
            starts.append(starts[-1] + len(labels[-1]))
            match[sample] = self.anchors.match(boxes[-1], labels[-1], device)
        positives = np.nonzero(match >= 0)
        objects = kernels.move(np.array(starts), device)[positives[0]] + match[positives]
        box, label = (kernels.move(np.concatenate(x), device)[objects] for x in (boxes, labels))
        is_class = kernels.zeros((*match.shape, len(self.classes)), bool, like)
        is_class[*positives, label] = True
        weights = (1 / (np.maximum((match >= 0).sum(axis=1), 1) * len(frames))).astype(np.float32)
        class_weights = (weights[:, None] * (match != kernels.IGNORED))[..., None]
        residuals, directions = encode(box, self.anchors.boxes(positives[1]))
        return AnchorTargets(
            is_class,
            class_weights,
            positives,
            weights[positives[0]],
            residuals.astype(np.float32),
            directions,
        )

    def loss(self, predictions: AnchorPredictions, targets: AnchorTargets) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss."""
        focal = sigmoid_focal_loss(predictions.class_logits, targets.is_class)
        error = predictions.residuals[targets.positives] - targets.residuals
        # The sine forgives half a turn, which the direction bins settle.
        error = ops.concat([error[:, :6], ops.sin(error[:, 6:])], axis=1)
        box = smooth_l1(error, SMOOTH_L1_BETA).sum(axis=1)
        direction_logits = predictions.direction_logits[targets.positives]
        direction = cross_entropy(direction_logits, targets.directions)
        return {
            "class": (focal * targets.class_weights).sum(),
            "box": BOX_WEIGHT * (box * targets.weights).sum(),
            "direction": DIRECTION_WEIGHT * (direction * targets.weights).sum(),
        }

    def decode(
        self, predictions: AnchorPredictions, frame: int, score_threshold: float | None = None
    ) -> Detections:
        return self._select(predictions, frame, score_threshold)[0]

    def score_logit(
        self, predictions: AnchorPredictions, box: Array, score_threshold: float | None
    ) -> Tensor:
        """The logit behind the first frame's detection that is nearest to `box`."""
        found, anchors = self._select(predictions, 0, score_threshold)
        index = int(np.abs(found.boxes - box).sum(axis=1).argmin())
        number = self.classes.index(found.labels[index])
        return predictions.class_logits[0, int(anchors[index]), number]

    def _select(
        self, predictions: AnchorPredictions, frame: int, score_threshold: float | None
    ) -> tuple[Detections, Array]:
        """The detections, and the anchor of each."""
        threshold = self.score_threshold if score_threshold is None else score_threshold
        logits = predictions.class_logits.array[frame]
        scores = ops.sigmoid(Tensor(functools.reduce(np.maximum, logits.T))).array
        chosen = np.flatnonzero(scores >= threshold)
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")[:MAX_CANDIDATES]]
        directions = predictions.direction_logits.array[frame, chosen].argmax(axis=1)
        residuals = predictions.residuals.array[frame, chosen]
        boxes = decode(residuals, directions, self.anchors.boxes(chosen))
        kept = nms(boxes, scores[chosen], self.nms_iou, self.max_boxes)
        chosen = chosen[kept]
        labels = [self.classes[number] for number in logits[chosen].argmax(axis=1).tolist()]
        boxes, scores = (kernels.move(x, "cpu") for x in (boxes[kept], scores[chosen]))
        return Detections(boxes.astype(np.float32), scores, labels), chosen


def _positions(cells: int, stride: int, placement: str) -> Array:
    """Anchor centres along one axis, in voxels from the low edge."""
    if placement == "edges":
        return np.linspace(0, cells * stride, cells)
    return np.arange(cells) * stride + 0.5  # a padded stride-2 window centres on an even input
