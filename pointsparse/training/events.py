"""TensorBoard logs."""

import time
from collections.abc import Mapping
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from pointsparse.evaluation.scoring import Scores


class EventLog:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._writer = EventFileWriter(str(folder), flush_secs=5)
        # Tells TensorBoard to forget what an interrupted run logged after its last checkpoint.
        restart = SessionLog(status=SessionLog.START)
        self._writer.add_event(Event(wall_time=time.time(), step=first_step, session_log=restart))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=entries))
        self._writer.add_event(event)

    def scores(self, step: int, scores: Scores) -> None:
        values = {}
        for metric in "bev", "3d":
            for name, row in scores.lidar.items():
                values[f"val/{name}/{metric}"] = row[metric]
            for name, ap in scores.kitti.ap.items() if scores.kitti else ():
                values[f"val_kitti_moderate_R40/{name}/{metric}"] = ap[metric]["R40"][1]
        self.scalars(step, values)

    def close(self) -> None:
        self._writer.close()
