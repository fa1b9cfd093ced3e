"""The keys under `dataset.`, and the datasets that they name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pointsparse.commands.config import Request, read_layer
from pointsparse.commands.sensor_keys import SensorSettings
from pointsparse.console import console, track
from pointsparse.data.augmentation import Augmentation
from pointsparse.data.folder.dataset import FolderDataset
from pointsparse.data.folder.layout import Layout, subfolder
from pointsparse.data.folder.splits import LISTS, list_paths, save_split
from pointsparse.data.frame import Dataset, Frame
from pointsparse.data.kitti.dataset import KittiDataset
from pointsparse.data.names import Naming
from pointsparse.data.pasting import ObjectBank
from pointsparse.data.placed import Placed
from pointsparse.data.simulator.dataset import SimulatedDataset
from pointsparse.data.user_dataset import UserDataset
from pointsparse.errors import InputError, require
from pointsparse.plugins import REGISTERED

OWN_KEYS = {
    "simulated": ("seed", "train_frames", "val_frames", "view_degrees"),
    "folder": ("format", "angles"),
}


@dataclass
class Whereabouts:
    kind: str = "simulated"
    root: Path | None = None
    objects: Path | None = None  # a second dataset, whose train objects are pasted
    train_split: str = "train"
    split: str = "val"  # the one that is scored


@dataclass
class DatasetSettings(SensorSettings, Whereabouts):
    format: str = "auto"
    angles: str | None = None
    seed: int = 0
    train_frames: int = 4000
    val_frames: int = 100
    view_degrees: float = 90.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._saved_lists: Path | None = None  # not a field, as those are keys

    @property
    def has_presets(self) -> bool:
        """Whether its classes and range are known without looking at it."""
        return self.kind in ("simulated", "kitti")

    def refuse_unused(self, request: Request[Any]) -> None:
        for kind, keys in OWN_KEYS.items():
            if kind != self.kind:
                request.refuse([f"dataset.{key}" for key in keys], f"is for dataset={kind}")

    def recall(self, config: Path) -> None:
        """If that file of a run or a check names this folder, read it the same way."""
        saved = read_layer(config) if self.kind == "folder" and config.is_file() else {}
        if not self.root or Path(str(saved.get("dataset.root"))).resolve() != self.root.resolve():
            return
        self.angles = self.angles or saved.get("dataset.angles")
        self.format = saved.get("dataset.format", "auto") if self.format == "auto" else self.format
        self.keep_split_of(config.parent)

    def keep_split_of(self, run: Path) -> None:
        """New scans would shift an automatic split, and trained frames into val."""
        self._saved_lists = run / LISTS

    def splits_afresh(self) -> bool:
        """Whether no list says which of a folder's frames are held out."""
        return self.kind == "folder" and not list_paths(self._lists())

    def save_splits(self, folder: Path, train: Dataset, val: Dataset) -> None:
        for split, dataset in (self.train_split, train), (self.split, val):
            if self.kind == "folder" and split in ("train", "val"):
                save_split(folder, split, dataset.ids)

    def open(self, split: str) -> Placed:
        """One split, with all its files checked."""
        source: Dataset
        if self.kind == "simulated":
            if self.root is not None:
                raise InputError(
                    "dataset=simulated has no dataset.root; add dataset=kitti or folder"
                )
            frames = self.train_frames if split == "train" else self.val_frames
            source = SimulatedDataset(split, frames, self.seed, self.view_degrees)
        elif self.kind == "kitti":
            source = KittiDataset(self._root("training/"), split, self.mount())
        elif self.kind == "folder":
            source = FolderDataset(self._layout, self._lists(), split, self.mount())
        else:
            known = self.kind in REGISTERED["dataset"]
            require(known, "dataset", self.kind, "built in, or a kind whose module is in plugins=")
            source = UserDataset(REGISTERED["dataset"][self.kind](self._root("it"), split))
        source.check()
        return self._placed(source)

    def open_labelled(self, key: str) -> Placed:
        """The split that `dataset.<key>` names."""
        split = getattr(self, key)
        labelled = split != "test" or not self.has_presets
        require(labelled, f"dataset.{key}", split, "a split that has labels")
        return self.open(split)

    def open_splits(self) -> tuple[Placed, Placed]:
        train, val = self.open_labelled("train_split"), self.open_labelled("split")
        usual = (self.kind, self.train_split, self.split) == ("folder", "train", "val")
        saved = usual and self._lists() == self._saved_lists
        if saved and (unused := self._layout.labels.keys() - {*train.ids, *val.ids}):
            console.print(
                f"Warning: {len(unused)} labelled frames are not in the saved split; to use them, "
                f"list them in {self._saved_lists}, or delete that folder."
            )
        return train, val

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
        others = [] if self.objects is None else [self._open_objects(self.objects)]
        unseen = _frames([held_out] if held_out is not None and others else [])
        bank = ObjectBank(_frames([own, *others]), totals, (frame.boxes for frame in unseen))
        stock = (f"{len(stored)} {name}" for name, stored in bank.objects.items())
        console.print(f"Objects to paste: {', '.join(stock)}")
        return bank

    def _open_objects(self, root: Path) -> Placed:
        if self.has_presets or (root / "training").is_dir():
            return self._placed(KittiDataset(root, "train", self.mount()))
        layout = Layout(root, self.format, self.angles)
        return self._placed(FolderDataset(layout, subfolder(root, LISTS), "train", self.mount()))

    def _placed(self, source: Dataset) -> Placed:
        return Placed(source, self.mount(), Naming(self.classes, self.class_map))

    def _lists(self) -> Path:
        """The folder's own, or else those that were saved for it."""
        own, saved = subfolder(self._layout.root, LISTS), self._saved_lists
        return saved if saved and list_paths(saved) and not list_paths(own) else own

    def _root(self, content: str) -> Path:
        if self.root is None:
            raise InputError(
                f"dataset={self.kind} needs dataset.root=DIR, the folder that holds {content}"
            )
        return self.root

    @cached_property
    def _layout(self) -> Layout:
        layout = Layout(self._root("the scans' and the labels' folders"), self.format, self.angles)
        if unlabelled := len(layout.scans) - len(layout.labels):
            console.print(
                f"Skipping {unlabelled} unlabelled scans. An empty label file marks background."
            )
        if layout.strays:
            example = layout.strays[0]
            console.print(
                f"Warning: {len(layout.strays)} label files have no scan, such as {example}."
            )
        return layout


def _frames(datasets: Sequence[Dataset]) -> Iterator[Frame]:
    for dataset in datasets:
        for index in track(range(len(dataset.ids)), "collecting objects"):
            yield dataset[index]
