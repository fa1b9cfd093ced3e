"""Find the objects in a scan, in every scan of a folder, or in a ROS bag.

Each scan gets a <stem>.txt with one line per object: x y z length width height yaw class score.
A bag gets detections.jsonl, with one line per message. Boxes are in the frame of the input.
The keys under dataset. are the checkpoint's, unless they are given.

Examples:
  pointsparse detect checkpoint=runs/a/last.safetensors input=scan.pcd
  pointsparse detect checkpoint=runs/a/last.safetensors input=scans score_threshold=0.5 output=found
  pointsparse detect checkpoint=runs/a/last.safetensors input=drive.bag topic=/points
  pointsparse detect checkpoint=runs/a/last.safetensors input=scans dataset.intensity_scale=255
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import Request
from pointsparse.commands.sensor_keys import SensorSettings
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console, track
from pointsparse.data.bags import Bag, Message, is_bag
from pointsparse.data.columns import misread
from pointsparse.data.frame import Detections
from pointsparse.data.mount import Mount
from pointsparse.data.names import Naming
from pointsparse.data.points import find_scans
from pointsparse.data.profile import Profile
from pointsparse.errors import InputError, fraction, require
from pointsparse.files import writing
from pointsparse.kernels import Array
from pointsparse.models.detector import Detector

STREAM = "detections.jsonl"


@dataclass
class Settings(CommonSettings):
    checkpoint: Path | None = None
    input: Path | None = None
    topic: str | None = None  # by default, a bag's only one of point clouds
    score_threshold: float | None = None  # by default, the checkpoint's
    dataset: SensorSettings = field(default_factory=SensorSettings)


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    if settings.checkpoint is None or settings.input is None:
        raise InputError("give checkpoint=FILE, and input= with a scan, a folder of scans or a bag")
    if settings.score_threshold is not None:
        fraction("score_threshold", settings.score_threshold)
    request.refuse(["dataset.class_map"], "renames labels, and detect reads none")
    loaded = settings.load_detector(settings.checkpoint)
    wanted = Naming(loaded.classes, {})(settings.dataset.classes or loaded.classes).tolist()
    known = set(wanted) <= set(loaded.classes)
    require(
        known, "dataset.classes", wanted, f"among the checkpoint's, {', '.join(loaded.classes)}"
    )
    finder = _Finder(settings.dataset.adopt(loaded, request), wanted, settings.score_threshold)
    if is_bag(settings.input):
        written = _in_bag(finder, settings, settings.input)
    else:
        request.refuse(["topic"], "is for a bag")
        written = _in_files(finder, settings, settings.input)
    console.print(f"{finder.summary()}\nWrote {written}")
    if finder.failed:
        raise InputError(f"{finder.failed} of {finder.scans} scans could not be read; see above")


class _Finder:
    """Detects in one scan after another, and keeps count. It reports a bad one and goes on."""

    def __init__(self, detector: Detector, classes: Sequence[str], threshold: float | None) -> None:
        self.sensor, self._detector = detector.sensor, detector.for_placed_scans()
        self._usual = detector.trained_on or Profile.assumed(detector.sensor)
        self._threshold, self._objects = threshold, dict.fromkeys(classes, 0)
        self._warned, self._points = Counter[str](), Counter[str]()
        self.scans = self.failed = 0

    def find(
        self, name: str, read: Callable[[], Array], fault: Callable[[], str | None] = lambda: None
    ) -> Detections | None:
        """`fault` says why the scan, though it could be read, may have been misread."""
        self.scans += 1
        try:
            points = self.sensor.mount.place_points(read())
            found = self._detector.detect(points, self._threshold).of_classes(self._objects)
        except (InputError, OSError) as error:
            reason = str(error).removeprefix(f"{name}: ")
            logging.getLogger("pointsparse").error("skipped %s: %s", name, reason)
            self.failed += 1
            return None
        misreading = fault()
        unlike = (
            [("columns", misreading)]
            if misreading
            else self._usual.differences(points, self.sensor)
        )
        for kind, sentence in unlike:
            self._warned[kind] += 1
            if self._warned[kind] == 1:
                console.print(f"Warning: {name}: {sentence}.")
        for label in found.labels:
            self._objects[label] += 1
        finite = np.isfinite(points).all(axis=1)
        outside = int((finite & ~self.sensor.grid.contains(points)).sum())
        self._points.update(all=len(points), outside=outside, broken=int((~finite).sum()))
        return self.sensor.mount.restore(found)

    def summary(self) -> str:
        repeats = (
            f"Warning: {count} scans in all drew that warning about {kind}.\n"
            for kind, count in self._warned.items()
            if count > 1
        )
        tally, points = ", ".join(f"{n} {name}" for name, n in self._objects.items()), self._points
        return (
            f"{''.join(repeats)}Found {tally} in {self.scans - self.failed} of {self.scans} scans. "
            f"Of {points['all']} points, {points['outside']} were out of range and "
            f"{points['broken']} not finite."
        )


def _in_files(finder: _Finder, settings: Settings, source: Path) -> Path:
    scans, mount = {f"{scan.stem}.txt": scan for scan in find_scans(source)}, finder.sensor.mount
    folder = settings.claim_output("detect", scans)
    for name, scan in track(list(scans.items()), "detecting"):
        found = finder.find(
            str(scan), partial(mount.read, scan), partial(misread, scan, mount.columns)
        )
        if found is not None:
            with writing(folder / name):
                (folder / name).write_bytes(_to_text(found).encode())
    return folder / next(iter(scans)) if len(scans) == 1 else folder


def _in_bag(finder: _Finder, settings: Settings, source: Path) -> Path:
    mount = finder.sensor.mount
    with Bag(source, settings.topic, mount.intensity_field) as bag:
        path = settings.claim_output("detect", [STREAM]) / STREAM
        with writing(path), path.open("w", encoding="utf-8", newline="\n", buffering=1) as file:
            for message in track(bag, "detecting"):
                name = f"{source}, message {message.index} of {bag.topic}"
                if (
                    found := finder.find(name, partial(_read_message, name, message, mount))
                ) is not None:
                    line = {
                        "index": message.index,
                        "stamp": message.stamp,
                        "frame_id": message.frame_id,
                        "boxes": found.boxes.astype(float).round(4).tolist(),
                        "scores": found.scores.astype(float).round(6).tolist(),
                        "labels": found.labels,
                    }
                    print(json.dumps(line), file=file)
    return path


def _read_message(name: str, message: Message, mount: Mount) -> Array:
    return mount.narrowed(name, message.read())


def _to_text(found: Detections) -> str:
    rows = zip(found.boxes.tolist(), found.labels, found.scores.tolist(), strict=True)
    return "".join(
        f"{' '.join(f'{value:.4f}' for value in box)} {label} {score:.6f}\n"
        for box, label, score in rows
    )
