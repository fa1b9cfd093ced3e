"""The `dataset.` and `eval.` keys, which `train` and `eval` share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pointsparse.commands.config import Request
from pointsparse.console import console, track
from pointsparse.data.augmentation import Augmentation
from pointsparse.data.frame import Dataset, Frame
from pointsparse.data.kitti.dataset import KittiDataset
from pointsparse.data.pasting import ObjectBank
from pointsparse.data.sensor import Sensor
from pointsparse.data.simulator.dataset import SimulatedDataset
from pointsparse.errors import InputError, require

SIMULATOR_KEYS = [
    f"dataset.{key}" for key in ("seed", "train_frames", "val_frames", "view_degrees")
]


@dataclass
class DatasetSettings:
    kind: str = "simulated"
    root: Path | None = None
    objects: Path | None = None  # a second KITTI folder, whose train objects are pasted
    train_split: str = "train"
    split: str = "val"  # the one that is scored
    # The sensor
    classes: list[str] = field(default_factory=list)
    range: list[float] = field(default_factory=list)
    voxel_size: list[float] = field(default_factory=list)
    # The simulator
    seed: int = 0
    train_frames: int = 4000
    val_frames: int = 100
    view_degrees: float = 90.0

    def refuse_unused(self, request: Request[Any]) -> None:
        if self.kind != "simulated":
            request.refuse(SIMULATOR_KEYS, "is for dataset=simulated, as splits size real data")

    def sensor(self) -> Sensor:
        return Sensor(self.classes, self.range, self.voxel_size)

    def open(self, split: str, classes: Sequence[str]) -> Dataset:
        """One split, with all its files checked."""
        dataset: Dataset
        if self.kind == "simulated":
            if self.root is not None:
                raise InputError("dataset=simulated has no dataset.root; add dataset=kitti")
            frames = self.train_frames if split == "train" else self.val_frames
            dataset = SimulatedDataset(split, frames, self.seed, self.view_degrees)
        elif self.root is None:
            raise InputError(
                "dataset=kitti needs dataset.root=DIR, the folder that holds training/"
            )
        else:
            dataset = KittiDataset(self.root, split, classes)
        dataset.check()
        return dataset

    def open_labelled(self, key: str) -> Dataset:
        """The split that `dataset.<key>` names."""
        split = getattr(self, key)
        require(split != "test", f"dataset.{key}", split, "a split that has labels")
        return self.open(split, self.classes)

    def object_bank(
        self, augment: Augmentation, own: Dataset, held_out: Dataset | None
    ) -> ObjectBank | None:
        """The objects to paste into frames of `own`, less any that `held_out` has too."""
        totals = {name: n for name, n in augment.paste.items() if n and name in self.classes}
        if not totals:
            if self.objects is not None:
                raise InputError("dataset.objects would go unused; add, say, augment.paste.Car=15")
            return None
        totals |= {name: n for name, n in augment.clutter.items() if n and name not in self.classes}
        others = [] if self.objects is None else [KittiDataset(self.objects, "train", self.classes)]
        unseen = _frames([held_out] if held_out is not None and others else [])
        bank = ObjectBank(_frames([own, *others]), totals, (frame.boxes for frame in unseen))
        stock = (f"{len(stored)} {name}" for name, stored in bank.objects.items())
        console.print(f"Objects to paste: {', '.join(stock)}")
        return bank


@dataclass
class EvalSettings:
    iou: dict[str, float] = field(default_factory=dict)  # by class, for the camera-free AP

    def check(self, classes: Sequence[str]) -> None:
        for name, limit in self.iou.items():
            require(name in classes, "a key of eval.iou", name, f"one of {', '.join(classes)}")
            require(0 < limit < 1, f"eval.iou.{name}", limit, "between 0 and 1")


def _frames(datasets: Sequence[Dataset]) -> Iterator[Frame]:
    for dataset in datasets:
        for index in track(range(len(dataset.ids)), "collecting objects"):
            yield dataset[index]
