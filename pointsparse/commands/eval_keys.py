"""The keys under `eval.`, which `train` takes too."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pointsparse.errors import require


@dataclass
class EvalSettings:
    iou: dict[str, float] = field(default_factory=dict)  # by class, for the camera-free AP

    def check(self, classes: Sequence[str]) -> None:
        for name, limit in self.iou.items():
            require(name in classes, "a key of eval.iou", name, f"one of {', '.join(classes)}")
            require(0 < limit < 1, f"eval.iou.{name}", limit, "between 0 and 1")
