"""An anchor-free head. Each bird's-eye site in or beside an object predicts its whole box.

A site also predicts how well that box fits, and the boxes of one object's sites are averaged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import fraction, is_count, require
from pointsparse.geometry.boxes import ious, nms
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models import site_coding as coding
from pointsparse.models.blocks import Block
from pointsparse.models.stages import Stage
from pointsparse.nn.functional import sigmoid_focal_loss, smooth_l1
from pointsparse.sparse.tensor import SparseTensor

PRIOR = 0.05  # the score that every site starts with
VOICES = 8  # an object with more sites than this weighs no more in the class loss
FEWEST_OBJECTS = 4  # a frame's loss is divided by its objects, or by this
WEIGHTS = {"class": 1.0, "box": 2.0, "direction": 0.2, "fit": 0.5}
SMOOTH_L1_BETA = 0.02
LEAST_MERIT, MERIT_POWER = 0.1, 3
AGREEING_IOU = 0.3  # bird's-eye, of the boxes that are averaged
VOTE_POWER = 4
CANDIDATES_PER_BOX = 8
CLASS_SPACING = 1e5  # metres: moving classes apart keeps a pallet from suppressing its forklift


@dataclass(frozen=True)
class SiteTargets:
    """Each frame's objects, padded to one count M with boxes that hold nothing."""

    boxes: Array  # [B, M, 7]
    labels: Array  # [B, M]
    weights: Array  # [B]


class SiteHead(nn.Module):
    """A site's outputs are a logit for each class, one for the fit, and then a coded box."""

    def __init__(
        self,
        in_channels: int,
        sensor: Sensor,
        lattice: Lattice,
        *,
        score_threshold: float,
        nms_iou: float,
        max_boxes: int,
    ) -> None:
        require(is_count(max_boxes), "model.head.max_boxes", max_boxes, "a positive whole number")
        self.score_threshold = fraction("model.head.score_threshold", score_threshold)
        self.nms_iou, self.max_boxes = fraction("model.head.nms_iou", nms_iou), max_boxes
        self.classes, self.grid, self.lattice = sensor.classes, sensor.grid, lattice
        self.hidden = Block(nn.Linear(in_channels, in_channels, bias=False), nn.BatchNorm)
        self.predict = nn.Linear(in_channels, len(self.classes) + 1 + coding.WIDTH)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        weight = rng.normal(0, 0.01, self.predict.weight.shape)
        bias = np.zeros(weight.shape[1])
        bias[: len(self.classes)] = math.log(PRIOR / (1 - PRIOR))
        self.predict.set_state_dict({"weight": weight, "bias": bias})

    def stage(self, lattice: Lattice) -> Stage:
        return Stage("head", self, lattice, self.predict.weight.shape[1])

    def forward(self, x: SparseTensor) -> SparseTensor:
        return x.with_values(self.predict(self.hidden(x.values())))

    def targets(self, frames: Sequence[Frame]) -> SiteTargets:
        frames = [
            frame.keep_objects(
                np.isin(frame.labels, self.classes) & self.grid.contains(frame.boxes)
            )
            for frame in frames
        ]
        counts = np.array([len(frame.boxes) for frame in frames], int)
        boxes = np.zeros((len(frames), counts.max(initial=0) + 1, 7), np.float32)
        boxes[..., 0], boxes[..., 3:6] = self.grid.low[0] - CLASS_SPACING, 1
        labels = np.zeros(boxes.shape[:2], int)
        for sample, frame in enumerate(frames):
            boxes[sample, : counts[sample]] = frame.boxes
            labels[sample, : counts[sample]] = [self.classes.index(name) for name in frame.labels]
        weights = (1 / (np.maximum(counts, FEWEST_OBJECTS) * len(frames))).astype(np.float32)
        return SiteTargets(
            *(kernels.move(x, self.predict.weight.device) for x in (boxes, labels, weights))
        )

    def loss(self, predictions: SparseTensor, targets: SiteTargets) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss."""
        samples, centres = predictions.pattern.coordinates[0], self._centres(predictions)
        sites, objects = coding.assign(
            centres, samples, targets.boxes, float(self.lattice.size[0]) / 2
        )
        every_box = targets.boxes.reshape(-1, 7)
        order, ascending = kernels.sort_keys(objects)
        sites, objects = sites[order], ascending
        bounds = kernels.run_bounds(objects, len(every_box))
        voices = np.diff(bounds)[objects].astype(np.float32)
        class_weights = targets.weights[samples] / VOICES
        weights = targets.weights[samples[sites]] / voices
        class_weights[sites] *= np.sqrt(VOICES / voices)
        is_class = kernels.zeros((len(samples), len(self.classes)), bool, samples)
        is_class[sites, targets.labels.ravel()[objects]] = True

        logits, fit, coded = self._parts(predictions.values())
        fit, coded, boxes = (
            ops.gather_rows(fit, sites),
            ops.gather_rows(coded, sites),
            every_box[objects],
        )
        errors, agreement = coding.errors(coded, centres[sites], boxes)
        found = coding.decode(coding.placed(coded.array, centres[sites]))
        overlap = ious(found, every_box)[1][kernels.arange(len(sites), sites), objects]
        goal = np.clip(2 * overlap - 0.5, 0, 1).astype(np.float32)[:, None]
        favour = _favour(overlap, objects, bounds) * targets.weights[samples[sites]]
        focal = sigmoid_focal_loss(logits, is_class, alpha=0.5, gamma=1.0) * 2
        terms = {
            "class": focal * class_weights[:, None],
            "box": smooth_l1(errors, SMOOTH_L1_BETA) * favour[:, None],
            "direction": ops.softplus(-agreement) * weights,
            "fit": (ops.softplus(fit) - fit * goal) * weights[:, None],
        }
        return {name: WEIGHTS[name] * term.sum() for name, term in terms.items()}

    def decode(
        self, predictions: SparseTensor, frame: int, score_threshold: float | None = None
    ) -> Detections:
        return self._select(predictions, frame, score_threshold)[0]

    def score_logit(
        self, predictions: SparseTensor, box: Array, score_threshold: float | None
    ) -> Tensor:
        """The class logit of the best site of the first frame's detection nearest to `box`."""
        found, sites = self._select(predictions, 0, score_threshold)
        index = int(np.abs(found.boxes - box).sum(axis=1).argmin())
        return predictions.values()[int(sites[index]), self.classes.index(found.labels[index])]

    def _select(
        self, predictions: SparseTensor, frame: int, score_threshold: float | None
    ) -> tuple[Detections, Array]:
        """The detections, and the best site of each."""
        threshold = self.score_threshold if score_threshold is None else score_threshold
        logits, fit, coded = (x.array for x in self._parts(predictions.values().detach()))
        chance, fit = (ops.sigmoid(Tensor(x)).array for x in (logits.max(axis=1), fit[:, 0]))
        scores, mine = chance * fit, predictions.pattern.coordinates[0] == frame
        # Fewer voters under a higher threshold would move the boxes.
        sites = np.flatnonzero(mine & (scores >= min(threshold, self.score_threshold)))
        if not len(sites) or mine.sum() < 2:  # one column of points has no shape
            return Detections.none(), sites
        sites = sites[
            np.argsort(-scores[sites], kind="stable")[: CANDIDATES_PER_BOX * self.max_boxes]
        ]
        scores, labels = scores[sites], logits[sites].argmax(axis=1)
        votes = coding.placed(coded[sites], self._centres(predictions)[sites])
        apart = coding.decode(votes)
        apart[:, 0] += CLASS_SPACING * labels
        kept = nms(apart, scores, self.nms_iou, self.max_boxes)
        kept = kept[scores[kept] >= threshold]
        boxes = coding.decode(_average(votes, scores, ious(apart[kept], apart)[0] > AGREEING_IOU))
        boxes, best = (kernels.move(x, "cpu").astype(np.float32) for x in (boxes, scores[kept]))
        return Detections(boxes, best, [self.classes[n] for n in labels[kept].tolist()]), sites[
            kept
        ]

    def _parts(self, outputs: Tensor) -> list[Tensor]:
        return ops.split_channels(outputs, (len(self.classes), 1, coding.WIDTH))

    def _centres(self, predictions: SparseTensor) -> Array:
        """float32 `[V, 3]`, halfway up the range."""
        _, y, x = predictions.pattern.coordinates
        steps = np.column_stack([x, y, np.zeros_like(x)])
        origin, size = (kernels.beside(v, x) for v in (self.lattice.origin, self.lattice.size))
        centres: Array = (origin + steps * size).astype(np.float32)
        return centres


def _favour(overlap: Array, objects: Array, bounds: Array) -> Array:
    """Each site's share of its object's box loss. Those that fit best get the most."""
    merit = (overlap[:, None] + LEAST_MERIT) ** MERIT_POWER
    totals = kernels.sum_groups(merit, kernels.arange(len(merit), merit), bounds)
    shares: Array = (merit / totals[objects])[:, 0].astype(np.float32)
    return shares


def _average(votes: Array, scores: Array, agree: Array) -> Array:
    """For each row of `agree [M, N]`, the mean of those `votes [N, C]`, led by the surest."""
    box, voter = np.nonzero(agree)
    weights = np.maximum(scores[voter].astype(np.float64), 1e-30)[:, None] ** VOTE_POWER
    weighted = np.concatenate([votes[voter] * weights, weights], axis=1)
    order, bounds = kernels.arange(len(box), box), kernels.run_bounds(box, len(agree))
    sums = kernels.sum_groups(weighted, order, bounds)
    means: Array = sums[:, :-1] / sums[:, -1:]
    return means
