"""The precision-recall curve, and the area under it."""

from dataclasses import dataclass

import numpy as np

from pointsparse.kernels import Array


@dataclass(frozen=True)
class Curve:
    """One point for each distinct score, from the highest down."""

    thresholds: Array
    hits: Array  # among the detections that reach the threshold
    kept: Array  # how many reach it
    count: int  # the labels to find

    @classmethod
    def of(cls, scores: Array, is_hit: Array, count: int) -> "Curve":
        order = np.argsort(-scores, kind="stable")
        ranked = scores[order]
        last = np.ones(len(ranked), bool)
        last[:-1] = ranked[:-1] != ranked[1:]  # no threshold parts equal scores
        cuts = np.flatnonzero(last)
        return cls(ranked[cuts], np.cumsum(is_hit[order])[cuts], cuts + 1, count)

    @property
    def recall(self) -> Array:
        return self.hits / max(self.count, 1)

    @property
    def precision(self) -> Array:
        """Interpolated: the best that any lower threshold gives."""
        return np.maximum.accumulate((self.hits / self.kept)[::-1])[::-1]

    @property
    def ap(self) -> float:
        """In percent, and 0 without labels."""
        area = (self.precision * np.diff(self.hits, prepend=0)).sum()
        return float(100 * area / max(self.count, 1))

    def best_point(self) -> int | None:
        """The point of highest F1, if there is a hit."""
        return int(np.argmax(self.hits / (self.kept + self.count))) if self.hits.any() else None
