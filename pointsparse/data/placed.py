"""Any dataset, as networks see it."""

from collections.abc import Sequence
from dataclasses import dataclass

from pointsparse.data.frame import Dataset, Frame
from pointsparse.data.mount import Mount
from pointsparse.data.names import DROPPED, Naming


@dataclass(frozen=True)
class Placed:
    source: Dataset
    mount: Mount
    naming: Naming

    @property
    def ids(self) -> Sequence[str]:
        return self.source.ids

    def __getitem__(self, index: int) -> Frame:
        return place(self.source[index], self.mount, self.naming)

    def check(self) -> None:
        self.source.check()


def place(stored: Frame, mount: Mount, naming: Naming) -> Frame:
    points, boxes = mount.place_points(stored.points), mount.place_boxes(stored.boxes)
    frame = Frame(stored.id, points, boxes, naming(stored.labels))
    return frame.keep_objects(frame.labels != DROPPED)
