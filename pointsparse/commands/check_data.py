"""Look through a dataset for mistakes, and write suggested.yaml, with settings for any model.

It takes the keys of train, and checks the data as that command would see it. Warnings alone exit 0.

Examples:
  pointsparse check-data dataset=folder dataset.root=data/mine output=runs/check
  pointsparse check-data dataset=folder dataset.root=data/mine dataset.angles=degrees
  pointsparse check-data config=runs/check/suggested.yaml model=pointpillars
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pointsparse.checking.findings import ClassCount, can_learn, count_class, split_findings
from pointsparse.commands.config import Request, to_yaml
from pointsparse.commands.datasets import DatasetSettings
from pointsparse.commands.spelling import Spelling
from pointsparse.commands.train_settings import Settings as Settings
from pointsparse.commands.train_settings import (
    data_warnings,
    suggest,
    take_survey,
    with_suggestions,
)
from pointsparse.console import align, console
from pointsparse.data.folder.splits import LISTS
from pointsparse.errors import InputError
from pointsparse.evaluation.lidar import MIN_POINTS
from pointsparse.files import write_atomically
from pointsparse.models.detector import Detector

SUGGESTED = "suggested.yaml"
HEADINGS = ("class", "train", "val", "in range", f"{MIN_POINTS}+ points", "anchored")


def run(request: Request[Settings], spelling: Spelling) -> None:
    if not request.gives("dataset.kind"):
        raise InputError("give a dataset, as in dataset=folder dataset.root=DIR, or config=FILE")
    request.refuse(["resume", "init", "ranks", "nccl"], "has no effect on check-data")
    asked, data = request.settings, request.settings.dataset
    asked.choose_threads()
    data.refuse_unused(request)
    if asked.config:
        data.recall(asked.config)
    train_set, val_set = data.open_splits()
    survey = take_survey(train_set, val_set)
    tree = suggest(request, survey)
    settings = asked if data.has_presets else with_suggestions(request, tree).settings
    detector = Detector(settings.dataset.sensor(), settings.model)
    sensor, anchors = detector.sensor, getattr(detector.head, "anchors", None)
    counts = [count_class(survey, name, sensor, anchors) for name in sensor.classes]

    console.print(f"{len(train_set.ids)} train and {len(val_set.ids)} val frames. Their labels:")
    console.print("\n".join(_table(counts)))
    console.print(
        f"Range {list(sensor.grid.range)}, voxels of {list(sensor.grid.voxel_size)}, and "
        f"intensity divided by {sensor.mount.intensity_scale:g}."
    )
    warnings = [*data_warnings(survey, settings, whole=True), *split_findings(counts)]
    if shared := len(set(train_set.ids) & set(val_set.ids)):
        warnings.append(f"{shared} val frames are train frames too; label or list others")
    for warning in warnings:
        console.print(f"Warning: {warning}.")
    if not can_learn(survey, sensor):
        raise InputError("nothing can be learnt: no train label is in range and holds points")

    folder = asked.claim_output("check-data", [SUGGESTED, LISTS])
    tree["dataset"] = _unusual(data) | tree["dataset"]
    write_atomically(folder / SUGGESTED, to_yaml(tree).encode())
    data.save_splits(folder, train_set, val_set)
    words = f"config={folder / SUGGESTED}", "model=compact", "train.minutes=10"
    training = spelling.command("train", *words, *asked.plugin_words())
    console.print(f"Wrote {folder / SUGGESTED}\nNext:\n  {training}")


def _table(counts: Sequence[ClassCount]) -> list[str]:
    rows = [
        [str(value) for value in asdict(count).values() if value is not None] for count in counts
    ]
    return align([HEADINGS[: len(rows[0])], *rows], left=1)


def _unusual(data: DatasetSettings) -> dict[str, Any]:
    usual = asdict(DatasetSettings())
    return {
        key: value for key, value in asdict(data).items() if key == "kind" or value != usual[key]
    }
