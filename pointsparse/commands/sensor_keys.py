"""The keys under `dataset.` that describe the sensor, and that a checkpoint stores."""

from dataclasses import dataclass, field
from typing import Any

from pointsparse.commands.config import Request
from pointsparse.data.mount import Mount
from pointsparse.data.names import check_classes
from pointsparse.data.sensor import MOUNT_KEYS, SENSOR_KEYS, Sensor
from pointsparse.models.detector import Detector


@dataclass
class SensorSettings:
    classes: list[str] = field(default_factory=list)
    class_map: dict[str, str | None] = field(default_factory=dict)  # from a label's name
    range: list[float] = field(default_factory=list)
    voxel_size: list[float] = field(default_factory=list)
    columns: int | None = None
    intensity_field: str | None = None
    intensity_scale: float = 1.0
    transform: Any = None
    origin: list[float] | None = None
    min_range: float = 0.0

    def __post_init__(self) -> None:
        self.classes = list(check_classes(self.classes)) if self.classes else []

    def mount(self) -> Mount:
        return Mount(**{key: getattr(self, key) for key in MOUNT_KEYS})

    def sensor(self) -> Sensor:
        return Sensor(**{key: getattr(self, key) for key in SENSOR_KEYS})

    def adopt(self, detector: Detector, request: Request[Any]) -> Detector:
        """Take the checkpoint's value for each key that was not given. Returns it with the rest."""
        for key, value in detector.sensor.settings().items():
            if not request.gives(f"dataset.{key}"):
                setattr(self, key, value)
        self.classes = list(detector.classes)
        return detector.with_sensor(self.sensor())
