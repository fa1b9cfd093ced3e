"""Checkpoints: safetensors arrays and plain JSON, so that loading one runs no code."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from pointsparse import kernels
from pointsparse.core.device import check_precision, resolve_device
from pointsparse.data.profile import Profile
from pointsparse.data.sensor import Sensor
from pointsparse.errors import InputError
from pointsparse.files import write_atomically
from pointsparse.kernels import Array
from pointsparse.models.detector import Detector
from pointsparse.models.parts import UnknownKindError

FORMAT = 1
HEADER_KEY = "pointsparse"
OPTIMIZER_PREFIX = "optimizer."
BAD_HEADER = KeyError, TypeError, ValueError, OverflowError, RecursionError, MemoryError


@dataclass(frozen=True)
class Checkpoint:
    detector: Detector
    progress: Mapping[str, Any] = field(default_factory=dict)  # JSON: how far training got
    optimizer: Mapping[str, Array] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        header = {
            "format": FORMAT,
            "sensor": self.detector.sensor.settings(),
            "model": self.detector.settings,
            "progress": self.progress,
        }
        if self.detector.trained_on:
            header["scans"] = asdict(self.detector.trained_on)
        arrays = {name: state.array for name, state in self.detector.state_dict().items()}
        arrays |= {OPTIMIZER_PREFIX + name: array for name, array in self.optimizer.items()}
        # safetensors silently scrambles an array that is not in C order.
        arrays = {name: np.ascontiguousarray(kernels.move(x, "cpu")) for name, x in arrays.items()}
        write_atomically(path, safetensors.numpy.save(arrays, {HEADER_KEY: json.dumps(header)}))

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        if not path.is_file():
            hint = "name a .safetensors file in it" if path.is_dir() else "check the path"
            raise InputError(f"{path}: not a checkpoint file; {hint}")
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = json.loads((file.metadata() or {})[HEADER_KEY])
                version = int(header["format"])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, *BAD_HEADER):
            raise InputError(
                f"{path}: cut short, or not a pointsparse checkpoint; "
                "copy it again, or use a run's last.safetensors or best.safetensors"
            ) from None
        if version > FORMAT:
            raise InputError(f"{path}: format {version} is newer than this pointsparse; upgrade it")
        optimizer = {
            name.removeprefix(OPTIMIZER_PREFIX): arrays.pop(name)
            for name in list(arrays)
            if name.startswith(OPTIMIZER_PREFIX)
        }
        try:
            detector = Detector(Sensor(**header["sensor"]), dict(header["model"]))
            detector.set_state_dict(arrays)
            detector.trained_on = Profile(**header["scans"]) if "scans" in header else None
            return cls(detector, dict(header["progress"]), optimizer)
        except UnknownKindError as error:
            raise InputError(f"{path}: {error}, or upgrade pointsparse") from None
        except BAD_HEADER as error:
            raise InputError(
                f"{path}: {error}; it is damaged, or needs a newer pointsparse"
            ) from None


def load(
    path: str | os.PathLike[str], device: str = "auto", precision: str = "float32"
) -> Detector:
    """The detector in a checkpoint, ready to `detect`."""
    device = resolve_device(device)
    check_precision(precision, device)
    return Checkpoint.read(Path(path)).detector.to(device).set_precision(precision).eval()
