"""Running a detector over a dataset, and scoring what it finds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pointsparse.console import track
from pointsparse.data.kitti.dataset import KittiDataset
from pointsparse.data.kitti.objects import KittiObjects
from pointsparse.data.mount import Mount
from pointsparse.data.placed import Placed
from pointsparse.data.sensor import Sensor
from pointsparse.evaluation.comparison import Comparison
from pointsparse.evaluation.kitti import KittiScores, score_kitti
from pointsparse.evaluation.kitti_comparison import compare_moderate
from pointsparse.evaluation.lidar import LidarScorer, Sighting, lidar_scores
from pointsparse.models.detector import Detector

METRICS = "metrics.json"


@dataclass(frozen=True)
class Scores:
    lidar: dict[str, dict[str, Any]] = field(default_factory=dict)
    kitti: KittiScores | None = None
    results: list[KittiObjects] = field(default_factory=list)  # what `kitti` was scored on
    comparisons: list[Comparison] = field(default_factory=list)  # camera-free first, if any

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


def score(
    sightings: Sequence[Sighting], dataset: Placed, sensor: Sensor, iou_limits: Mapping[str, float]
) -> Scores:
    """Score the sightings of every frame of `dataset`, by each protocol that applies to it."""
    lidar = LidarScorer(sensor, iou_limits)
    for sighting in sightings:
        lidar.add(sighting)
    comparison = lidar.comparison()
    if not isinstance(kitti := dataset.source, KittiDataset):
        return Scores(lidar_scores(comparison), comparisons=[comparison])
    results = kitti_results(sightings, kitti, dataset.mount)
    labels = [kitti.objects(index) for index in range(len(sightings))]
    comparisons = [comparison, compare_moderate(comparison.ids, labels, results)]
    return Scores(lidar_scores(comparison), score_kitti(labels, results), results, comparisons)


def kitti_results(
    sightings: Sequence[Sighting], kitti: KittiDataset, mount: Mount
) -> list[KittiObjects]:
    stored = (mount.restore(sighting.found) for sighting in sightings)
    return [kitti.camera(index).to_results(found) for index, found in enumerate(stored)]


def score_files(
    ids: Sequence[str], labels: Sequence[KittiObjects], results: Sequence[KittiObjects]
) -> Scores:
    """Score KITTI result files, which need neither scans nor calibration."""
    comparison = compare_moderate(ids, labels, results)
    return Scores(kitti=score_kitti(labels, results), comparisons=[comparison])


def detect_all(
    detector: Detector, dataset: Placed, indices: Sequence[int] | None = None
) -> list[Sighting]:
    """Detect in the frames at `indices`, or in all."""
    indices = range(len(dataset.ids)) if indices is None else indices
    frames = (dataset[index] for index in track(indices, "detecting"))
    detect = detector.for_placed_scans().detect
    return [Sighting.of(frame, detect(frame.points)) for frame in frames]
