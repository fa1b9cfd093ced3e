"""Running a detector over a dataset, and scoring what it finds."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pointsparse.console import track
from pointsparse.data.frame import Dataset, Detections, Frame
from pointsparse.data.kitti.dataset import KittiDataset
from pointsparse.data.kitti.objects import KittiObjects
from pointsparse.evaluation.kitti import KittiScores, score_kitti
from pointsparse.evaluation.lidar import LidarScorer
from pointsparse.models.detector import Detector

METRICS = "metrics.json"


@dataclass(frozen=True)
class Scores:
    lidar: dict[str, dict[str, Any]] = field(default_factory=dict)
    kitti: KittiScores | None = None
    results: list[KittiObjects] = field(default_factory=list)  # what `kitti` was scored on

    def mean_3d(self) -> float:
        """The mean camera-free 3-D AP of the classes that have labels."""
        values = [row["3d"] for row in self.lidar.values() if row["count"]]
        return float(sum(values) / max(len(values), 1))

    def to_json(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        content: dict[str, Any] = {"lidar": self.lidar} if self.lidar else {}
        if self.kitti:
            content |= {"kitti": self.kitti.ap, "kitti_counts": self.kitti.counts}
        return content


def evaluate(detector: Detector, dataset: Dataset, iou_limits: Mapping[str, float]) -> Scores:
    """Score every frame of `dataset` by each protocol that applies to it."""
    lidar, found = LidarScorer(detector.sensor, iou_limits), []
    for frame, detections in detect_all(detector, dataset):
        lidar.add(frame, detections)
        found.append(detections)
    if not isinstance(dataset, KittiDataset):
        return Scores(lidar.scores())
    results = [dataset.camera(index).to_results(each) for index, each in enumerate(found)]
    labels = [dataset.objects(index) for index in range(len(found))]
    return Scores(lidar.scores(), score_kitti(labels, results), results)


def detect_all(detector: Detector, dataset: Dataset) -> Iterator[tuple[Frame, Detections]]:
    for index in track(range(len(dataset.ids)), "detecting"):
        frame = dataset[index]
        yield frame, detector.detect(frame.points)
