"""A plugin's backbone or head, fitted into the chain of stages. docs/plugins.md has their terms."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.sensor import Sensor
from pointsparse.errors import InputError, is_count, require
from pointsparse.geometry.boxes import classes_apart, nms
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models.stages import Stage
from pointsparse.nn.window import Window
from pointsparse.sparse.tensor import SparseTensor

SCORE_THRESHOLD, NMS_IOU, CANDIDATES, MAX_BOXES = 0.1, 0.1, 4096, 500


class UserBackbone(nn.Module):
    def __init__(self, build: Callable[..., Any], in_channels: int, grid_depth: int) -> None:
        self.user = build(in_channels)
        self.stride, self._channels = (_declared(self.user, key) for key in ("stride", "channels"))
        self.depth = -(-grid_depth // self.stride) * self.stride
        self.bev_channels = self.depth // self.stride * self._channels

    def stages(self, lattice: Lattice) -> list[Stage]:
        coarser = lattice.through(Window.sliding(lattice.shape, self.stride, self.stride, 0))
        return [Stage("backbone", self, coarser, self._channels)]

    def forward(self, x: SparseTensor) -> SparseTensor:
        y: SparseTensor = self.user(x)
        shape = [x.shape[0], *(size // self.stride for size in x.shape[1:4]), self._channels]
        expected = f"{shape}, as its stride and channels say"
        require(list(y.shape) == shape, f"the result of {_name(self.user)}", y.shape, expected)
        return y.coalesce()


class UserHead(nn.Module):
    """The user's head sees rows of sites. Batches, thresholds and suppression are done here."""

    def __init__(self, build: Callable[..., Any], neck: Stage, sensor: Sensor) -> None:
        self.user = build(neck.channels, sensor.classes)
        self._neck, self._sensor = neck, sensor
        self._channels = _declared(self.user, "channels")

    def stage(self, lattice: Lattice) -> Stage:
        return Stage("head", self, lattice, self._channels)

    def forward(self, x: Any) -> SparseTensor:
        sites = self._neck.to_sites(x)
        return sites.with_values(self.user(sites.values()))

    def targets(self, frames: Sequence[Frame]) -> list[tuple[Array, Array]]:
        classes, grid = self._sensor.classes, self._sensor.grid
        kept = (f.keep_objects(np.isin(f.labels, classes) & grid.contains(f.boxes)) for f in frames)
        return [(f.boxes, np.array(list(map(classes.index, f.labels)), int)) for f in kept]

    def loss(self, sites: SparseTensor, targets: list[tuple[Array, Array]]) -> dict[str, Tensor]:
        nothing = np.zeros((0, 7)), np.zeros(0, int)  # a rank with no frames needs the terms too
        totals: dict[str, Tensor] = {}
        for frame, (boxes, labels) in enumerate(targets or [nothing]):
            for name, term in self.user.loss(*self._rows(sites, frame), boxes, labels).items():
                totals[name] = term / max(len(targets), 1) + totals.get(name, 0)
        return totals

    def decode(
        self, sites: SparseTensor, frame: int, score_threshold: float | None = None
    ) -> Detections:
        outputs, centres = self._rows(sites, frame)
        boxes, scores, labels = map(np.asarray, self.user.decode(outputs.numpy(), centres))
        best = np.argsort(-scores, kind="stable")[:CANDIDATES]
        best = best[
            scores[best] >= (SCORE_THRESHOLD if score_threshold is None else score_threshold)
        ]
        kept = best[nms(classes_apart(boxes[best], labels[best]), scores[best], NMS_IOU, MAX_BOXES)]
        names = [self._sensor.classes[number] for number in labels[kept]]
        return Detections(boxes[kept].astype(np.float32), scores[kept].astype(np.float32), names)

    def score_logit(self, *_: object) -> Tensor:
        raise InputError(f"why= needs a built-in head, not {_name(self.user)}; remove it")

    def _rows(self, sites: SparseTensor, frame: int) -> tuple[Tensor, Array]:
        cells = kernels.move(sites.pattern.coordinates, "cpu")
        mine = slice(*np.searchsorted(cells[0], [frame, frame + 1]).tolist())
        return sites.values()[mine], self._neck.lattice.centres(cells[1:, mine])


def _declared(part: object, key: str) -> int:
    require(isinstance(part, nn.Module), _name(part), type(part), "a subclass of ps.nn.Module")
    value = getattr(part, key, 0)
    require(is_count(value), f"{_name(part)}.{key}", value, "set to a positive whole number")
    return value


def _name(part: object) -> str:
    return type(part).__name__
