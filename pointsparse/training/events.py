"""TensorBoard logs."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from pointsparse.data.frame import Dataset
from pointsparse.data.sensor import Sensor
from pointsparse.evaluation.kitti import MODERATE
from pointsparse.evaluation.lidar import Sighting
from pointsparse.evaluation.scoring import Scores
from pointsparse.files import writing
from pointsparse.kernels import Array
from pointsparse.nn.module import Module
from pointsparse.viz.plan import HIT, IGNORED, LABEL, Outline, View, draw_plan, to_png

PICTURED_FRAMES = 4
PICTURE_SIZE = (800, 720)
SURE_SCORE, UNSURE = 0.3, "#2a7550"  # lower scores are drawn dimly, with no caption
BUCKETS = 48


class EventLog:
    """Writes each event at once. TensorBoard's own writer has a thread that dies on a full disk."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._path = folder / f"events.out.tfevents.{time.time():.6f}"
        with writing(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._writer = RecordWriter(self._path.open("ab"))
        self._write(Event(file_version="brain.Event:2"))
        # Tells TensorBoard to forget what an interrupted run logged after its last checkpoint.
        self._write(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._add(step, entries)

    def training_step(
        self, step: int, figures: Mapping[str, float], frames: int, seconds: float
    ) -> None:
        """`frames` is the whole batch, over all ranks."""
        rate = frames / max(seconds, time.get_clock_info("monotonic").resolution)
        self.scalars(
            step, {**figures, "train/step_seconds": seconds, "train/frames_per_second": rate}
        )

    def scores(self, step: int, scores: Scores) -> None:
        values = {}
        for metric in "bev", "3d":
            for name, row in scores.lidar.items():
                values[f"val/{name}/{metric}"] = row[metric]
            for name, ap in scores.kitti.ap.items() if scores.kitti else ():
                values[f"val_kitti_moderate_R40/{name}/{metric}"] = ap[metric]["R40"][MODERATE]
        self.scalars(step, values)

    def weights(self, step: int, model: Module) -> None:
        entries = [
            Summary.Value(tag=f"weights/{name}", histo=_histogram(parameter.numpy()))
            for name, parameter in model.named_parameters().items()
        ]
        self._add(step, entries)

    def pictures(
        self, step: int, dataset: Dataset, sightings: Sequence[Sighting], sensor: Sensor
    ) -> None:
        """The same few frames each time, in the same view. `sightings` are in `dataset`'s order."""
        entries = []
        for index in range(0, len(sightings), -(-len(sightings) // PICTURED_FRAMES)):
            sighting = sightings[index]
            png = _picture(dataset[index].points, sighting, sensor)
            width, height = PICTURE_SIZE
            image = Summary.Image(width=width, height=height, encoded_image_string=png)
            entries.append(Summary.Value(tag=f"val_frames/{sighting.id}", image=image))
        self._add(step, entries)

    def close(self) -> None:
        with writing(self._path):
            self._writer.close()

    def _add(self, step: int, entries: Sequence[Summary.Value]) -> None:
        self._write(Event(step=step, summary=Summary(value=entries)))

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        with writing(self._path):
            self._writer.write(event.SerializeToString())
            self._writer.flush()


def _histogram(weights: Array) -> HistogramProto:
    values = weights.astype(np.float64).ravel()
    counts, edges = np.histogram(values, BUCKETS)
    return HistogramProto(
        min=values.min(),
        max=values.max(),
        num=len(values),
        sum=values.sum(),
        sum_squares=np.square(values).sum(),
        bucket_limit=edges[1:],
        bucket=counts,
    )


def _picture(points: Array, sighting: Sighting, sensor: Sensor) -> bytes:
    found = sighting.found
    outlines = [
        Outline(box, LABEL if name in sensor.classes else IGNORED, thickness=1)
        for box, name in zip(sighting.boxes, sighting.labels, strict=True)
    ]
    unsure = [Outline(box, UNSURE, thickness=1) for box in found.boxes[found.scores < SURE_SCORE]]
    outlines += [
        Outline(box, HIT, f"{name} {score:.2f}")
        for box, name, score in zip(found.boxes, found.labels, found.scores, strict=True)
        if score >= SURE_SCORE
    ]
    view = View.around(np.array([sensor.grid.low, sensor.grid.high]), PICTURE_SIZE, margin=1)
    return to_png(draw_plan(view, points, [*unsure, *outlines]))
