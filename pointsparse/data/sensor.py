"""What a detector knows of its data. It is stated once, under `dataset.`, and saved with it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from pointsparse.data.mount import AS_STORED, Mount
from pointsparse.data.names import Naming, check_classes
from pointsparse.geometry.grid import VoxelGrid

MOUNT_KEYS = tuple(field.name for field in fields(Mount))
SENSOR_KEYS = ("classes", "range", "voxel_size", "class_map", *MOUNT_KEYS)


class Sensor:
    def __init__(
        self,
        classes: Sequence[str],
        range: Sequence[float],
        voxel_size: Sequence[float],
        class_map: Mapping[str, str | None] | None = None,
        **mount: Any,
    ) -> None:
        self.classes, self.class_map = check_classes(classes), dict(class_map or {})
        self.naming = Naming(self.classes, self.class_map)
        self.grid = VoxelGrid(range, voxel_size)
        self.mount = Mount(**mount)

    def settings(self) -> dict[str, Any]:
        """The arguments that build this sensor again, as plain JSON values, less the defaults."""
        usual = {"class_map": {}, **asdict(AS_STORED)}
        optional = {"class_map": self.class_map, **asdict(self.mount)}
        return {
            "classes": list(self.classes),
            "range": list(self.grid.range),
            "voxel_size": list(self.grid.voxel_size),
            **{key: value for key, value in optional.items() if value != usual[key]},
        }
