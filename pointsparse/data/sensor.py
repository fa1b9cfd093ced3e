"""What a detector knows of its data. It is stated once, under `dataset.`, and saved with it."""

from collections.abc import Sequence
from typing import Any

from pointsparse.errors import require
from pointsparse.geometry.grid import VoxelGrid

MAX_CLASSES = 256


class Sensor:
    def __init__(
        self, classes: Sequence[str], range: Sequence[float], voxel_size: Sequence[float]
    ) -> None:
        words = not isinstance(classes, str) and all(
            isinstance(name, str) and name.split() == [name] for name in classes
        )
        distinct = words and 0 < len({n.casefold() for n in classes}) == len(classes) <= MAX_CLASSES
        expected = f"a list of 1 to {MAX_CLASSES} different names without spaces"
        require(distinct, "dataset.classes", classes, expected)
        self.classes = tuple(classes)
        self.grid = VoxelGrid(range, voxel_size)

    def settings(self) -> dict[str, Any]:
        """The arguments that build this sensor again, as plain JSON values."""
        return {
            "classes": list(self.classes),
            "range": list(self.grid.range),
            "voxel_size": list(self.grid.voxel_size),
        }
