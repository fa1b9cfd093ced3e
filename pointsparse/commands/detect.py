"""Find the objects in a scan, or in every scan of a folder.

Each scan gets a <stem>.txt with one line per object: x y z length width height yaw class score.

Examples:
  pointsparse detect checkpoint=runs/a/last.safetensors input=scan.bin
  pointsparse detect checkpoint=runs/a/last.safetensors input=scans score_threshold=0.5 output=found
"""

import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import Request
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console, track
from pointsparse.data.frame import Detections
from pointsparse.data.points import find_scans, read_points
from pointsparse.errors import InputError, fraction


@dataclass
class Settings(CommonSettings):
    checkpoint: Path | None = None
    input: Path | None = None
    score_threshold: float | None = None  # by default, the checkpoint's


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    if settings.checkpoint is None or settings.input is None:
        raise InputError("give checkpoint=FILE, and input= with a scan or a folder of scans")
    if settings.score_threshold is not None:
        fraction("score_threshold", settings.score_threshold)
    detector = settings.load_detector(settings.checkpoint)
    scans = {f"{scan.stem}.txt": scan for scan in find_scans(settings.input)}
    folder = settings.claim_output("detect", scans)

    objects: Counter[str] = Counter()
    failed = total = non_finite = used = 0
    for name, scan in track(list(scans.items()), "detecting"):
        try:
            points = read_points(scan)
        except (InputError, OSError) as error:
            logging.getLogger("pointsparse").error("skipped %s", error)
            failed += 1
            continue
        found = detector.detect(points, settings.score_threshold)
        (folder / name).write_bytes(_to_text(found).encode())
        objects.update(found.labels)
        finite = np.isfinite(points).all(axis=1)
        total, non_finite = total + len(points), non_finite + int((~finite).sum())
        used += int((finite & detector.sensor.grid.contains(points)).sum())

    tally = ", ".join(f"{objects[name]} {name}" for name in detector.classes)
    console.print(
        f"Found {tally} in {len(scans) - failed} of {len(scans)} scans. Of {total} points, "
        f"{total - used - non_finite} were out of range and {non_finite} not finite.\n"
        f"Wrote {folder / next(iter(scans)) if len(scans) == 1 else folder}"
    )
    if failed:
        raise InputError(f"{failed} of {len(scans)} scans could not be read; they are named above")


def _to_text(found: Detections) -> str:
    rows = zip(found.boxes.tolist(), found.labels, found.scores.tolist(), strict=True)
    return "".join(
        f"{' '.join(f'{value:.4f}' for value in box)} {label} {score:.6f}\n"
        for box, label, score in rows
    )
