"""From points to boxes."""

import copy
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from pointsparse import nn
from pointsparse.core.autograd import no_grad
from pointsparse.core.tensor import Tensor
from pointsparse.data.frame import Detections, Frame
from pointsparse.data.points import MAX_POINTS
from pointsparse.data.sensor import Sensor
from pointsparse.errors import InputError, fraction, require
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.models.backbones import birds_eye_view
from pointsparse.models.parts import MODELS, PARTS, build_part
from pointsparse.models.stages import Stage
from pointsparse.models.summary import summarize
from pointsparse.sparse.tensor import SparseTensor

MAX_MAP_VALUES = 2**28  # in one frame's bird's-eye map: 1 GB


class Detector(nn.Module):
    """Voxel encoder, sparse backbone, bird's-eye network and head. Get one from `load`."""

    def __init__(self, sensor: Sensor, model: Mapping[str, Any]) -> None:
        require(model.get("kind") in MODELS, "model.kind", model.get("kind"), " or ".join(MODELS))
        keys = {"kind", *PARTS}
        require(set(model) == keys, "the keys under model", sorted(model), str(sorted(keys)))
        self.sensor, self.settings = sensor, copy.deepcopy(dict(model))
        self.encoder = build_part("encoder", model, sensor.grid)
        depth, *plane = self.encoder.grid.shape
        self.backbone = build_part("backbone", model, self.encoder.channels, depth)
        self.neck = build_part("neck", model, self.backbone.bev_channels)
        # Padding the grid until every stride divides it lets any range and voxel size work.
        multiple = self.backbone.stride * self.neck.deepest_stride
        height, width = (-(-cells // multiple) * multiple for cells in plane)
        self._volume = (self.backbone.depth, height, width)
        *_, bev, neck = self._body()
        values = max(math.prod(stage.lattice.shape) * stage.channels for stage in (bev, neck))
        if self.neck.is_dense and values > MAX_MAP_VALUES:
            raise InputError(
                f"a grid of {width} x {height} x {depth} voxels needs a bird's-eye map of over "
                "1 GB; enlarge dataset.voxel_size or shrink dataset.range, or use model=compact"
            )
        self.head = build_part("head", model, self.neck.channels, sensor, neck.lattice)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.sensor.classes

    @property
    def device(self) -> str:
        return str(self.head.parameters()[0].device)

    @property
    def stages(self) -> tuple[str, ...]:
        """The names that `run` takes, in the order of computing."""
        return ("points", *(stage.name for stage in self.chain()), "detections")

    def chain(self) -> list[Stage]:
        """The stages between the points and the detections."""
        stages = self._body(self.device)
        return [*stages, self.head.stage(stages[-1].lattice)]

    def _body(self, device: str = "cpu") -> list[Stage]:
        grid = self.encoder.grid
        lattice = Lattice.of_voxels(grid, self._volume)
        encode = functools.partial(self.encoder, volume=self._volume, device=device)
        stages = [Stage("voxels", encode, lattice, self.encoder.channels)]
        stages += self.backbone.stages(lattice)
        plan = stages[-1].lattice.from_above(grid)
        stages.append(Stage("bev", birds_eye_view, plan, self.backbone.bev_channels))
        return [*stages, self.neck.stage(plan)]

    def forward(self, scans: Sequence[Array]) -> Any:
        """The head's raw predictions for a batch of float32 `[N, 4]` scans."""
        return functools.reduce(lambda x, stage: stage.step(x), self.chain(), scans)

    def loss(self, frames: Sequence[Frame]) -> dict[str, Tensor]:
        """The terms of the training loss, by name."""
        predictions = self([frame.points for frame in frames])
        terms: dict[str, Tensor] = self.head.loss(predictions, self.head.targets(frames))
        return terms

    def detect(self, points: Array, score_threshold: float | None = None) -> Detections:
        """Find the objects in one `[N, 4]` scan of x, y, z and intensity.

        Points that are not finite or lie outside the range are dropped. Columns past the fourth
        are ignored, and a missing intensity reads as 0.
        """
        fetched = self.run({"points": points}, ["detections"], score_threshold)
        found: Detections = fetched["detections"]
        return found

    @no_grad()
    def run(
        self,
        feed: Mapping[str, Any],
        fetch: Sequence[str] = ("detections",),
        score_threshold: float | None = None,
    ) -> dict[str, Any]:
        """The stages in `fetch`, each computed from the nearest one in `feed` that precedes it.

        `points` is an array, `detections` is what `detect` returns, and the rest are `Activations`.
        """
        self._require_eval()
        if score_threshold is not None:
            score_threshold = fraction("score_threshold", float(score_threshold))
        fetch = [fetch] if isinstance(fetch, str) else list(fetch)
        chain = {stage.name: stage for stage in self.chain()}
        results = {name: feed[name] for name in fetch if name in feed}
        x: Any = None
        for name in _needed(("points", *chain, "detections"), feed, fetch):
            if name == "points":
                x = [_as_scan(feed[name])]
            elif name == "detections":
                empty = x is None
                results[name] = (
                    Detections.none() if empty else self.head.decode(x, 0, score_threshold)
                )
            elif name in feed:
                x = chain[name].accept(feed[name], self.device)
            else:
                x = None if x is None else chain[name].step(x)
                if isinstance(x, SparseTensor) and not x.nnz():
                    x = None  # whatever the weights make of an empty scene, it holds no objects
                if name in fetch:
                    results[name] = chain[name].show(x)
        return {name: results[name] for name in fetch}

    @no_grad()
    def summary(self, points: Array) -> str:
        """A table of each stage's shape, sites, parameters, operations and time on this scan."""
        self._require_eval()
        decode = functools.partial(self.head.decode, frame=0)
        return summarize(self.chain(), decode, _as_scan(points), self.device)

    def _require_eval(self) -> None:
        if self.training:
            raise RuntimeError("call detector.eval() first: detecting would disturb its statistics")


def _needed(stages: Sequence[str], feed: Collection[str], fetch: Sequence[str]) -> list[str]:
    """The stages to compute, and the fed ones that they start from, in order."""
    for name in *feed, *fetch:
        require(name in stages, "a stage's name", name, f"one of {', '.join(stages)}")
    needed: set[str] = set()
    for name in (name for name in fetch if name not in feed):
        way = stages[: stages.index(name) + 1]
        starts = [position for position, earlier in enumerate(way) if earlier in feed]
        if not starts:
            choices = " or ".join(way[:-1] or way)
            raise InputError(f"{name} cannot be computed from this feed; feed {choices}")
        needed.update(way[starts[-1] :])
    return [name for name in stages if name in needed]


def _as_scan(points: Array) -> Array:
    points = np.asarray(points)
    if points.ndim != 2 or points.shape[1] < 3 or len(points) > MAX_POINTS:
        raise InputError(
            f"points must be [N, 4] rows of x, y, z, intensity, with N up to {MAX_POINTS:,}; "
            f"these have shape {list(points.shape)}"
        )
    scan = np.zeros((len(points), 4), np.float32)
    with np.errstate(over="ignore"):
        scan[:, : points.shape[1]] = points[:, :4]
    return scan
