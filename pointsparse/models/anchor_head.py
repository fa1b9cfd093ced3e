"""SECOND's anchor head, with its targets, loss and decoding."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import fraction, is_count, require
from pointsparse.geometry.boxes import classes_apart, nms
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models.anchors import Anchors, decode, encode
from pointsparse.models.stages import Stage, every_cell
from pointsparse.nn.functional import cross_entropy, linear, sigmoid_focal_loss, smooth_l1
from pointsparse.nn.shared_map import SharedMap
from pointsparse.sparse.tensor import SparseTensor

PRIOR = 0.01  # the score that every anchor starts with
BOX_WEIGHT, DIRECTION_WEIGHT = 2.0, 0.2
SMOOTH_L1_BETA = 1 / 9
LOGIT_SLACK = 0.01  # covers the rounding of a float32 sigmoid, for scores up to `SURE`
SURE = 0.999
LEAST_LOGIT = -1e38  # any that is finite


@dataclass(frozen=True)
class AnchorPredictions:
    """For B frames of A anchors."""

    class_logits: Tensor  # [B, A, classes]
    # From anchors, as P keys in [B, A], to their residuals [P, 7] and direction logits [P, 2].
    # Few anchors matter, so these are computed on demand.
    regress: Callable[[Array], tuple[Tensor, Tensor]]

    @classmethod
    def stored(cls, logits: Tensor, residuals: Tensor, directions: Tensor) -> "AnchorPredictions":
        rows = residuals.reshape((-1, 7)), directions.reshape((-1, 2))
        return cls(logits, lambda keys: (rows[0][keys], rows[1][keys]))


@dataclass(frozen=True)
class AnchorTargets:
    """P anchors are positive. A frame's weights are 1 / its positives, averaged over the batch."""

    is_class: Array  # bool [B, A, classes]
    class_weights: Array  # [B, A, 1], 0 where ignored
    positives: Array  # [P] keys in [B, A]
    weights: Array  # [P]
    residuals: Array  # [P, 7]
    directions: Array  # [P]


class AnchorHead(nn.Module):
    """Reads a map that has every cell.

    `placement="edges"` spaces anchors evenly from one edge of the map to the other, as published.
    `"cells"` puts each at the centre of what its cell sees, which matters on a coarse grid.
    `"middles"` cuts the map into equal cells, and puts each in the middle of one.
    """

    def __init__(
        self,
        neck: Stage,
        sensor: Sensor,
        *,
        anchors: Mapping[str, Any],
        placement: str,
        score_threshold: float,
        nms_iou: float,
        max_boxes: int,
        candidates: int = 4096,
        nms_per_class: bool = False,
    ) -> None:
        in_channels, lattice = neck.channels, neck.lattice
        known = placement in ("edges", "cells", "middles")
        require(known, "model.head.placement", placement, "edges, cells or middles")
        require(
            is_count(candidates), "model.head.candidates", candidates, "a positive whole number"
        )
        require(
            isinstance(nms_per_class, bool), "model.head.nms_per_class", nms_per_class, "a bool"
        )
        self.candidates, self.nms_per_class = candidates, nms_per_class
        require(is_count(max_boxes), "model.head.max_boxes", max_boxes, "a positive whole number")
        self.score_threshold = fraction("model.head.score_threshold", score_threshold)
        self.nms_iou, self.max_boxes = fraction("model.head.nms_iou", nms_iou), max_boxes
        self.classes, self.grid = sensor.classes, sensor.grid
        xs, ys = (_positions(lattice, self.grid.range[axis], axis, placement) for axis in (0, 1))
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
            logits = predictions.class_logits
            parts = logits, *predictions.regress(kernels.arange(len(self.anchors), logits.array))
            rows = [x.reshape((-1, width)) for x, width in zip(parts, widths, strict=True)]
            return every_cell(ops.concat(rows, axis=1), lattice)

        def split(sites: SparseTensor) -> AnchorPredictions:
            logits, *others = ops.split_channels(ops.as_rows(sites.to_dense()), widths)
            dropped = kernels.zeros((len(logits), 1), np.float32, logits.array) - np.inf
            dropped[sites.pattern.keys] = 0
            logits += dropped  # a logit of 0 would be a score of one half
            return AnchorPredictions.stored(logits.reshape((1, len(self.anchors), -1)), *others)

        return Stage("head", self, lattice, sum(widths), join, split)

    def forward(self, maps: Sequence[SharedMap]) -> AnchorPredictions:
        """`maps` side by side are the features. Each is classified on its own distinct rows."""
        weight, bias, start = self.classify.weight, self.classify.bias, 0
        shares: list[Tensor] = []
        for part in maps:
            mine = ops.take(weight, (slice(start, start := start + part.shape[-1]),))
            mine.precision = weight.precision
            shares.append(part.with_rows(linear(part.rows, mine, None if shares else bias)).at())
        shape = (maps[0].size[0], len(self.anchors), len(self.classes))
        logits = functools.reduce(operator.add, shares).reshape(shape)
        return AnchorPredictions(logits, functools.partial(self._regress, maps))

    def _regress(self, maps: Sequence[SharedMap], keys: Array) -> tuple[Tensor, Tensor]:
        per_cell = self.anchors.per_cell
        cells = kernels.distinct_keys(keys // per_cell)
        features = ops.concat([part.at(cells) for part in maps], axis=1)
        rows = np.searchsorted(cells, keys // per_cell) * per_cell + keys % per_cell
        residuals, directions = (
            ops.gather_rows(layer(features).reshape((len(cells) * per_cell, width)), rows)
            for layer, width in ((self.locate, 7), (self.orient, 2))
        )
        return residuals, directions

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
        positives = np.flatnonzero(match >= 0)
        samples, anchors = np.divmod(positives, len(self.anchors))
        objects = kernels.move(np.array(starts), device)[samples] + match[samples, anchors]
        box, label = (kernels.move(np.concatenate(x), device)[objects] for x in (boxes, labels))
        is_class = kernels.zeros((*match.shape, len(self.classes)), bool, like)
        is_class[samples, anchors, label] = True
        weights = (1 / (np.maximum((match >= 0).sum(axis=1), 1) * len(frames))).astype(np.float32)
        class_weights = (weights[:, None] * (match != kernels.IGNORED))[..., None]
        residuals, directions = encode(box, self.anchors.boxes(anchors))
        return AnchorTargets(
            is_class,
            class_weights,
            positives,
            weights[samples],
            residuals.astype(np.float32),
            directions,
        )

    def loss(self, predictions: AnchorPredictions, targets: AnchorTargets) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss."""
        focal = sigmoid_focal_loss(predictions.class_logits, targets.is_class)
        residuals, direction_logits = predictions.regress(targets.positives)
        error = residuals - targets.residuals
        # The sine forgives half a turn, which the direction bins settle.
        error = ops.concat([error[:, :6], ops.sin(error[:, 6:])], axis=1)
        box = smooth_l1(error, SMOOTH_L1_BETA).sum(axis=1)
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
        odds = min(threshold, SURE) / (1 - min(threshold, SURE))
        least = math.log(odds) - LOGIT_SLACK if odds > 1e-30 else LEAST_LOGIT
        chosen = kernels.distinct_keys(np.flatnonzero(logits >= least) // len(self.classes))
        scores = ops.sigmoid(Tensor(functools.reduce(np.maximum, logits[chosen].T))).array
        best = np.argsort(-scores, kind="stable")[: self.candidates]
        best = best[scores[best] >= threshold]
        chosen, scores = chosen[best], scores[best]
        residuals, directions = predictions.regress(frame * len(self.anchors) + chosen)
        boxes = decode(residuals.array, directions.array.argmax(axis=1), self.anchors.boxes(chosen))
        numbers = logits[chosen].argmax(axis=1)
        rivals = classes_apart(boxes, numbers) if self.nms_per_class else boxes
        kept = nms(rivals, scores, self.nms_iou, self.max_boxes)
        labels = [self.classes[number] for number in numbers[kept].tolist()]
        boxes, scores = (kernels.move(x[kept], "cpu") for x in (boxes, scores))
        return Detections(boxes.astype(np.float32), scores, labels), chosen[kept]


def _positions(lattice: Lattice, low: float, axis: int, placement: str) -> Array:
    """Anchor centres along x or y, on a map whose edge is at `low`."""
    cells, size = lattice.shape[-1 - axis], float(lattice.size[axis])
    if placement == "edges":
        return low + np.linspace(0, cells * size, cells)
    first = low + size / 2 if placement == "middles" else float(lattice.origin[axis])
    return first + np.arange(cells) * size
