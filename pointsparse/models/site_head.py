"""An anchor-free head. Each bird's-eye site in or beside an object predicts its whole box.

A site also predicts how well that box fits, and the boxes of one object's sites are averaged.
"""

import math
from collections.abc import Sequence

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import fraction, is_count, require
from pointsparse.geometry.boxes import classes_apart, ious, nms
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models import site_coding as coding
from pointsparse.models.blocks import Block
from pointsparse.models.site_loss import SiteTargets, site_loss
from pointsparse.models.stages import Stage
from pointsparse.sparse.tensor import SparseTensor

PRIOR = 0.05  # the score that every site starts with
AGREEING_IOU = 0.3  # bird's-eye, of the boxes that are averaged
VOTE_POWER = 4
CANDIDATES = 4096


class SiteHead(nn.Module):
    """A site's outputs are a logit for each class, one for the fit, and then a coded box."""

    def __init__(
        self,
        neck: Stage,
        sensor: Sensor,
        *,
        score_threshold: float,
        nms_iou: float,
        max_boxes: int,
    ) -> None:
        in_channels, lattice = neck.channels, neck.lattice
        require(is_count(max_boxes), "model.head.max_boxes", max_boxes, "a positive whole number")
        self.score_threshold = fraction("model.head.score_threshold", score_threshold)
        self.nms_iou, self.max_boxes = fraction("model.head.nms_iou", nms_iou), max_boxes
        self.sensor, self.classes, self.lattice = sensor, sensor.classes, lattice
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
        return SiteTargets.of(frames, self.sensor, self.predict.weight.device)

    def loss(self, predictions: SparseTensor, targets: SiteTargets) -> dict[str, Tensor]:
        """The weighted terms, whose sum is the loss."""
        cells, margin = predictions.pattern.coordinates, float(self.lattice.size[0]) / 2
        outputs, centres = self._parts(predictions.values()), self.lattice.centres(cells[1:])
        return site_loss(outputs, centres, cells[0], margin, targets)

    def decode(
        self, predictions: SparseTensor, frame: int, score_threshold: float | None = None
    ) -> Detections:
        return self._select(predictions, frame, score_threshold)[0]

    def lowest(self, score_threshold: float | None) -> float:
        """The score from which boxes are kept for later steps, which may raise it."""
        return min(self.score_threshold, 1.0 if score_threshold is None else score_threshold)

    def score_logit(
        self, predictions: SparseTensor, box: Array, score_threshold: float | None
    ) -> Tensor:
        """The class logit of the best site of the first frame's detection nearest to `box`."""
        found, sites = self._select(predictions, 0, self.lowest(score_threshold))
        index = int(np.abs(found.boxes - box).sum(axis=1).argmin())
        return predictions.values()[int(sites[index]), self.classes.index(found.labels[index])]

    def _select(
        self, predictions: SparseTensor, frame: int, score_threshold: float | None
    ) -> tuple[Detections, Array]:
        """The detections, and the best site of each."""
        threshold = self.score_threshold if score_threshold is None else score_threshold
        logits, fit, coded = (x.array for x in self._parts(predictions.values().detach()))
        chance, fit = (ops.sigmoid(Tensor(x)).array for x in (logits.max(axis=1), fit[:, 0]))
        scores, cells = chance * fit, predictions.pattern.coordinates
        mine = cells[0] == frame
        # Fewer voters under a higher threshold would move the boxes.
        sites = np.flatnonzero(mine & (scores >= self.lowest(threshold)))
        if not len(sites) or mine.sum() < 2:  # one column of points has no shape
            return Detections.none(), sites
        best_first = np.argsort(-scores[sites], kind="stable")
        sites = sites[best_first[: max(CANDIDATES, self.max_boxes)]]
        scores, labels = scores[sites], logits[sites].argmax(axis=1)
        votes = coding.placed(coded[sites], self.lattice.centres(cells[1:, sites]))
        boxes, kept = self._elect(votes, scores, labels, threshold)
        boxes, scores = (kernels.move(x, "cpu").astype(np.float32) for x in (boxes, scores[kept]))
        names = [self.classes[number] for number in labels[kept].tolist()]
        return Detections(boxes, scores, names), sites[kept]

    def _elect(
        self, votes: Array, scores: Array, labels: Array, threshold: float
    ) -> tuple[Array, Array]:
        """A box for each vote that survives suppression, from all that agree with it; and those."""
        apart = classes_apart(coding.decode(votes), labels)
        kept = nms(apart, scores, self.nms_iou, self.max_boxes)
        kept = kept[scores[kept] >= threshold]
        agree = ious(apart[kept], apart)[0] > AGREEING_IOU
        return coding.decode(_average(votes, scores, agree)), kept

    def _parts(self, outputs: Tensor) -> list[Tensor]:
        return ops.split_channels(outputs, (len(self.classes), 1, coding.WIDTH))


def _average(votes: Array, scores: Array, agree: Array) -> Array:
    """For each row of `agree [M, N]`, the mean of those `votes [N, C]`, led by the surest."""
    box, voter = np.nonzero(agree)
    weights = np.maximum(scores[voter].astype(np.float64), 1e-30)[:, None] ** VOTE_POWER
    weighted = np.concatenate([votes[voter] * weights, weights], axis=1)
    order, bounds = kernels.arange(len(box), box), kernels.run_bounds(box, len(agree))
    sums = kernels.sum_groups(weighted, order, bounds)
    means: Array = sums[:, :-1] / sums[:, -1:]
    return means
