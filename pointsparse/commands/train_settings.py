"""The keys of `train`, which `check-data` takes too, and the values that a dataset suggests."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pointsparse.checking import findings, suggestions
from pointsparse.checking.survey import Survey
from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import Request, flatten, read_request
from pointsparse.commands.datasets import DatasetSettings
from pointsparse.commands.eval_keys import EvalSettings
from pointsparse.data.augmentation import Augmentation
from pointsparse.data.names import Naming
from pointsparse.data.placed import Placed
from pointsparse.geometry.grid import VoxelGrid
from pointsparse.training.settings import TrainSettings

SUGGESTED_KEYS = ("classes", "range", "voxel_size", "intensity_scale")
PRESET_OUT_OF_RANGE = 0.25  # the share of labels that a preset range may leave out


@dataclass
class Settings(CommonSettings):
    config: Path | None = None
    resume: Path | None = None
    init: Path | None = None
    ranks: int = 1  # processes to start on this machine
    nccl: bool = False
    seed: int = 0
    recipe: str = "quick"
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    model: dict[str, Any] = field(default_factory=dict)
    train: TrainSettings = field(default_factory=TrainSettings)
    augment: Augmentation = field(default_factory=Augmentation)
    eval: EvalSettings = field(default_factory=EvalSettings)

    def __post_init__(self) -> None:
        """A class also finds its entry in a table that spells it in another letter case."""
        head, naming = self.model.get("head"), Naming(self.dataset.classes, {})
        tables = self.augment.paste, head.get("anchors") if isinstance(head, dict) else None
        for table in (table for table in tables if isinstance(table, dict)):
            for name in list(table):
                if (spelt := naming.spell(str(name))) in self.dataset.classes:
                    table.setdefault(spelt, table[name])


def needs_suggestions(request: Request[Settings]) -> bool:
    settings = request.settings
    if settings.dataset.has_presets or settings.resume:
        return False
    anchored = "anchors" not in settings.model["head"] or request.gives("model.head.anchors")
    return not (anchored and all(request.gives(f"dataset.{key}") for key in SUGGESTED_KEYS))


def take_survey(train: Placed, val: Placed | None = None, most_frames: int | None = None) -> Survey:
    """With intensities as stored, whose scale is then to be judged."""

    def unscaled(dataset: Placed) -> Placed:
        return replace(dataset, mount=replace(dataset.mount, intensity_scale=1.0))

    return Survey.of(unscaled(train), val and unscaled(val), most_frames)


def suggest(request: Request[Settings], survey: Survey) -> dict[str, Any]:
    """A tree of settings. It repeats those that were given, as the others follow from them."""
    data = request.settings.dataset

    def given(key: str) -> Any:
        preset = data.has_presets and key != "intensity_scale"
        return getattr(data, key) if preset or request.gives(f"dataset.{key}") else None

    classes = given("classes") or suggestions.suggest_classes(survey)
    labels = suggestions.labels_by_class(survey, classes)
    reach = given("range") or suggestions.suggest_range(labels)
    VoxelGrid(reach, given("voxel_size") or (1e4, 1e4, 1e4))  # refuses bad ones before their use
    voxel = given("voxel_size") or suggestions.suggest_voxel_size(labels, reach)
    scale = given("intensity_scale") or suggestions.suggest_intensity_scale(survey)
    anchors = {name: suggestions.suggest_anchor(labels[name], voxel) for name in classes}
    tree = {
        "dataset": dict(zip(SUGGESTED_KEYS, (classes, reach, voxel, scale), strict=True)),
        "model": {"head": {"anchors": anchors}},
    }
    if not data.has_presets:
        tree["augment"] = suggestions.suggest_augmentation(labels, reach)
    return tree


def with_suggestions(request: Request[Settings], tree: dict[str, Any]) -> Request[Settings]:
    return read_request("train", Settings, request.words, flatten(tree))


def data_warnings(survey: Survey, settings: Settings, whole: bool = False) -> Iterator[str]:
    """What is rare or usual can be told only from the `whole` dataset, and not from a sample."""
    sensor, known = settings.dataset.sensor(), settings.dataset.has_presets
    if not known:  # KITTI labels much that nobody detects
        yield from findings.name_findings(survey, sensor, whole)
    if whole and not known:
        anchors = settings.model["head"].get("anchors", {})
        yield from findings.anchor_findings(
            survey, {n: anchors[n] for n in sensor.classes if n in anchors}
        )
    yield from findings.box_findings(survey, sensor, PRESET_OUT_OF_RANGE if known else 0)
    yield from findings.intensity_findings(survey, sensor.mount.intensity_scale)
