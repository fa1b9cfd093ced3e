"""A second look at each detection: a small PointNet on the voxels about it, in the box's own frame.

There an object's place and heading are nearly known, so far fewer steps teach its shape than the
first stage needs (after LiDAR R-CNN, Li et al., 2021).
"""

import zlib
from collections.abc import Sequence

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core import ops
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import is_count, require
from pointsparse.geometry.boxes import ious, wrap_angle
from pointsparse.kernels import Array
from pointsparse.models import site_coding as coding
from pointsparse.models.blocks import Block
from pointsparse.models.crops import FEATURES, crop, from_frames_of, into_frames_of
from pointsparse.models.site_loss import FEWEST_OBJECTS, SMOOTH_L1_BETA, WEIGHTS, fit_goal
from pointsparse.nn.functional import smooth_l1
from pointsparse.sparse.segments import max_groups

VOTES = (0.5, 1, 1)  # of the first stage's box, and of each look at it
MIRROR, MIRROR_POINTS = np.array([1, -1, 1, 1, 1, 1, -1]), np.array([1, -1, 1, 1], np.float32)
STEP = 0.1  # of a box's size, for an output of 1
MOST_PROPOSALS = 40  # that a frame is trained on, beside its shaken labels
LEARNABLE_IOU = 0.2  # from above, of a proposal that is taught its object's box
SHAKE = np.array([0.06, 0.06, 0.05, 0.08, 0.05, 0.07, 0.1])  # as shares of the size, and radians
TURNED_ROUND = 0.15  # the share of shaken labels


class PointRefiner(nn.Module):
    def __init__(self, sensor: Sensor, *, channels: int) -> None:
        require(is_count(channels), "model.refiner.channels", channels, "a positive whole number")
        self.sensor, c = sensor, channels
        self.points = nn.Sequential(_block(FEATURES + len(sensor.classes), c), _block(c, c))
        self.context = _block(2 * c, 2 * c)
        self.hidden = nn.Sequential(_block(3 * c, 3 * c), _block(3 * c, 3 * c))
        self.predict = nn.Linear(3 * c, 1 + coding.WIDTH)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        self.predict.weight.set_value(rng.normal(0, 0.01, self.predict.weight.shape))

    def forward(
        self, clouds: Sequence[Array], proposals: Sequence[Array], labels: Array
    ) -> tuple[Tensor, Tensor]:
        """For each frame's `proposals [P, 7]` in turn: a logit of the fit, and a coded box."""
        like = self.predict.weight.array
        boxes, rows, bounds = crop(clouds, proposals, like)
        box = kernels.run_numbers(bounds, len(rows))
        is_class = (labels[:, None] == kernels.arange(len(self.sensor.classes), like))[box]
        x = self.points(Tensor(np.concatenate([rows, is_class], axis=1).astype(like.dtype)))
        order = kernels.arange(len(rows), like)
        outline = max_groups(x, order, bounds)
        x = self.context(ops.concat([x, ops.gather_rows(outline, box)], axis=1))
        x = self.hidden(ops.concat([outline, max_groups(x, order, bounds)], axis=1))
        fit, change = ops.split_channels(self.predict(x), (1, coding.WIDTH))
        unchanged, units = (kernels.zeros(change.shape, like.dtype, like) + n for n in (0, STEP))
        unchanged[:, 3:6], unchanged[:, 6], unchanged[:, 8] = np.log(boxes[:, 3:6]), 1, 1
        units[:, :3], units[:, 6:8], units[:, 8:] = STEP * boxes[:, 3:6], 3 * STEP, 1
        return fit, change * units + unchanged

    def refine(self, cloud: Array, found: Detections, threshold: float) -> Detections:
        labels = np.array([self.sensor.classes.index(name) for name in found.labels], int)
        first, labels = (kernels.beside(x, cloud) for x in (found.boxes.astype(np.float64), labels))
        second, second_fit = self._look(cloud, first, labels)
        # The last look is in a mirror, so that its errors are other ones.
        flip, flip_points = kernels.beside(MIRROR, cloud), kernels.beside(MIRROR_POINTS, cloud)
        third, third_fit = self._look(cloud * flip_points, second * flip, labels)
        boxes = _blend([kernels.move(x, "cpu") for x in (first, second, third * flip)])
        fit = (second_fit + third_fit) / 2
        scores = np.sqrt(found.scores * fit).astype(np.float32)
        kept = np.argsort(-scores, kind="stable")[: int((scores >= threshold).sum())]
        names = [found.labels[index] for index in kept]
        return Detections(boxes[kept].astype(np.float32), scores[kept], names)

    def loss(
        self, clouds: Sequence[Array], found: Sequence[Detections], frames: Sequence[Frame]
    ) -> dict[str, Tensor]:
        """No gradient reaches the first stage, whose detections are only examples here."""
        like = self.predict.weight.array
        lessons = [self._lesson(*pair) for pair in zip(found, frames, strict=True)]
        table = kernels.beside(np.concatenate([np.zeros((0, 17)), *lessons]), like)
        proposals, truth, (label, taught, weight) = table[:, :7], table[:, 7:14], table[:, 14:].T
        by_frame = np.split(proposals, np.cumsum([len(each) for each in lessons]).tolist())[:-1]
        fit, coded = self(clouds, by_frame, label)
        truth, weight = into_frames_of(proposals, truth), weight / max(len(frames), 1)
        truth, taught, weight = (x.astype(like.dtype) for x in (truth, taught, weight))
        errors, agreement = coding.errors(coded, 0 * truth[:, :3], truth)
        pairs = kernels.arange(len(truth), like)
        overlap = ious(coding.decode(coded.array.astype(np.float64)), truth)[1][pairs, pairs]
        terms = {
            "box": smooth_l1(errors, SMOOTH_L1_BETA) * (taught * weight)[:, None],
            "direction": ops.softplus(-agreement) * (taught * weight),
            "fit": (ops.softplus(fit) - fit * fit_goal(overlap * taught)) * weight[:, None],
        }
        return {f"refined_{name}": WEIGHTS[name] * term.sum() for name, term in terms.items()}

    def _look(self, cloud: Array, boxes: Array, labels: Array) -> tuple[Array, Array]:
        """Better boxes, and on the host how well each fits."""
        fit, coded = self([cloud], [boxes], labels)
        better = from_frames_of(boxes, coding.decode(coded.array.astype(np.float64)))
        return better, ops.sigmoid(fit).numpy()[:, 0]

    def _lesson(self, found: Detections, frame: Frame) -> Array:
        """Rows of a proposal, its object's box, its class, whether it has one, and a weight."""
        classes = self.sensor.classes
        frame = frame.keep_objects(
            np.isin(frame.labels, classes) & self.sensor.grid.contains(frame.boxes)
        )
        proposals = np.vstack([_shaken(frame.boxes), found.boxes[:MOST_PROPOSALS]])
        names = np.array([*frame.labels, *found.labels[:MOST_PROPOSALS]], str)
        overlaps = ious(proposals, frame.boxes)[0] * (names[:, None] == frame.labels)
        taught = overlaps.max(axis=1, initial=0) > LEARNABLE_IOU
        truth = proposals.copy()
        if taught.any():
            truth[taught] = frame.boxes[overlaps[taught].argmax(axis=1)]
        weight = np.full(len(names), 0.5 / max(len(frame.boxes), FEWEST_OBJECTS))
        return np.column_stack([proposals, truth, list(map(classes.index, names)), taught, weight])


def _blend(estimates: Sequence[Array]) -> Array:
    """Their mean by `VOTES`, facing the way that the last does."""
    boxes = np.stack(estimates)
    yaw = boxes[..., 6]
    boxes[..., 6] = yaw[-1] + wrap_angle(2 * (yaw - yaw[-1])) / 2
    mean: Array = np.average(boxes, axis=0, weights=VOTES)
    mean[:, 6] = wrap_angle(mean[:, 6])
    return mean


def _shaken(boxes: Array) -> Array:
    """The draws derive from the boxes, so they need no state, and do not depend on the batch."""
    rng = np.random.default_rng(zlib.crc32(boxes.tobytes()))
    noise = rng.laplace(0, SHAKE, boxes.shape)
    # Like a detection's, each size leans to the usual one of objects like it.
    unlike = np.abs(np.log(boxes[:, None, 3:6] / boxes[None, :, 3:6])).max(axis=2, initial=0)
    alike = unlike < 0.35
    usual = alike @ boxes[:, 3:6] / np.maximum(alike.sum(axis=1, keepdims=True), 1)
    sizes = (0.3 * boxes[:, 3:6] + 0.7 * usual) * np.exp(0.7 * noise[:, 3:6])
    yaw = wrap_angle(noise[:, 6] + np.pi * (rng.random(len(boxes)) < TURNED_ROUND))
    return from_frames_of(boxes, np.column_stack([noise[:, :3] * boxes[:, 3:6], sizes, yaw]))


def _block(before: int, after: int) -> Block:
    return Block(nn.Linear(before, after, bias=False), nn.BatchNorm)
