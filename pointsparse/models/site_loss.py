"""What the anchor-free head is taught."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pointsparse import kernels
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Frame
from pointsparse.data.sensor import Sensor
from pointsparse.geometry.boxes import ious
from pointsparse.kernels import Array
from pointsparse.models import site_coding as coding
from pointsparse.nn.functional import sigmoid_focal_loss, smooth_l1

WEIGHTS = {"class": 1.0, "box": 2.0, "direction": 0.2, "fit": 0.5}
USUAL_SITES = 8  # of an object. One with more weighs more in the class loss, but only by the root
FEWEST_OBJECTS = 4  # a frame's loss is divided by its objects, or by this
SMOOTH_L1_BETA = 0.02
LEAST_MERIT, MERIT_POWER = 0.1, 3
FAR_AWAY = 1e5  # metres


@dataclass(frozen=True)
class SiteTargets:
    """Each frame's objects, padded to one count M with boxes far from any site."""

    boxes: Array  # [B, M, 7]
    labels: Array  # [B, M]
    weights: Array  # [B]

    @classmethod
    def of(cls, frames: Sequence[Frame], sensor: Sensor, device: str) -> "SiteTargets":
        wanted = [np.isin(f.labels, sensor.classes) & sensor.grid.contains(f.boxes) for f in frames]
        counts = np.array([which.sum() for which in wanted], int)
        boxes = np.zeros((len(frames), counts.max(initial=0) + 1, 7), np.float32)
        boxes[..., 0], boxes[..., 3:6] = sensor.grid.low[0] - FAR_AWAY, 1
        labels = np.zeros(boxes.shape[:2], int)
        for sample, (frame, which) in enumerate(zip(frames, wanted, strict=True)):
            boxes[sample, : counts[sample]] = frame.boxes[which]
            labels[sample, : counts[sample]] = list(map(sensor.classes.index, frame.labels[which]))
        weights = (1 / (np.maximum(counts, FEWEST_OBJECTS) * len(frames))).astype(np.float32)
        return cls(*(kernels.move(array, device) for array in (boxes, labels, weights)))


def site_loss(
    outputs: Sequence[Tensor], centres: Array, samples: Array, margin: float, targets: SiteTargets
) -> dict[str, Tensor]:
    """The weighted terms, from each site's class logits, fit logit, coded box, centre and frame."""
    sites, objects = coding.assign(centres, samples, targets.boxes, margin)
    order, objects = kernels.sort_keys(objects)
    sites, boxes = sites[order], targets.boxes.reshape(-1, 7)[objects]
    bounds = kernels.run_bounds(objects, targets.labels.size)
    peers = np.diff(bounds)[objects].astype(np.float32)  # the sites of each site's object

    logits = outputs[0]
    is_class = kernels.zeros(logits.shape, bool, samples)
    is_class[sites, targets.labels.ravel()[objects]] = True
    focal = sigmoid_focal_loss(logits, is_class, alpha=0.5, gamma=1.0) * 2
    class_weights = targets.weights[samples] / USUAL_SITES
    class_weights[sites] *= np.sqrt(USUAL_SITES / peers)

    fit, coded = (ops.gather_rows(output, sites) for output in outputs[1:])
    errors, agreement = coding.errors(coded, centres[sites], boxes)
    found = coding.decode(coding.placed(coded.array, centres[sites]))
    overlap = _overlaps(found, objects, bounds, targets.boxes)
    goal = fit_goal(overlap)
    frame_weights = targets.weights[samples[sites]]
    even, favouring = frame_weights / peers, _shares(overlap, objects, bounds) * frame_weights
    terms = {
        "class": focal * class_weights[:, None],
        "box": smooth_l1(errors, SMOOTH_L1_BETA) * favouring[:, None],
        "direction": ops.softplus(-agreement) * even,
        "fit": (ops.softplus(fit) - fit * goal) * even[:, None],
    }
    return {name: WEIGHTS[name] * term.sum() for name, term in terms.items()}


def fit_goal(overlap: Array) -> Array:
    """`[P, 1]`: how sure to be of a box with this 3-D IoU."""
    goal: Array = np.clip(2 * overlap - 0.5, 0, 1).astype(np.float32)[:, None]
    return goal


def _overlaps(found: Array, objects: Array, bounds: Array, boxes: Array) -> Array:
    """The 3-D IoU of each found box with its object. Frame by frame, the table stays small."""
    overlap, most = kernels.empty(objects.shape, np.float64, objects), boxes.shape[1]
    for sample, (start, stop) in enumerate(itertools.pairwise(bounds[::most].tolist())):
        table = ious(found[start:stop], boxes[sample])[1]
        overlap[start:stop] = table[kernels.arange(stop - start, table), objects[start:stop] % most]
    return overlap


def _shares(overlap: Array, objects: Array, bounds: Array) -> Array:
    """Each site's share of its object's box loss. Those that fit best get the most."""
    merit = (overlap[:, None] + LEAST_MERIT) ** MERIT_POWER
    totals = kernels.sum_groups(merit, kernels.arange(len(merit), merit), bounds)
    shares: Array = (merit / totals[objects])[:, 0].astype(np.float32)
    return shares
