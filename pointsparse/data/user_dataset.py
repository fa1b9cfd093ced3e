"""A plugin's dataset, whose frames may be made of any lists or arrays."""

from typing import Any

import numpy as np

from pointsparse.data.frame import Frame
from pointsparse.errors import InputError


class UserDataset:
    def __init__(self, user: Any) -> None:
        self._user, self.ids = user, [str(name) for name in user.ids]
        if not self.ids:
            raise InputError(f"{type(user).__name__}.ids is empty; check dataset.root")

    def __getitem__(self, index: int) -> Frame:
        frame = self._user[index]
        points, boxes = np.asarray(frame.points), np.asarray(frame.boxes, np.float64)
        boxes = boxes if boxes.size else boxes.reshape(0, 7)
        fits = points.ndim == 2 and points.shape[1] >= 3 and boxes.shape == (len(frame.labels), 7)
        if not (fits and np.isfinite(boxes).all() and (boxes[:, 3:6] > 0).all()):
            raise InputError(
                f"frame {self.ids[index]} of {type(self._user).__name__} must have points [N, 4], "
                "and a finite box [7] of positive size for each label"
            )
        return Frame(self.ids[index], points, boxes, np.array(frame.labels, str))

    def check(self) -> None:
        """Its files are its own affair."""
