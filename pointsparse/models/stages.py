"""A detector is a chain of named stages. Users see those inside it as `Activations`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pointsparse import nn
from pointsparse.core.tensor import Tensor
from pointsparse.errors import InputError
from pointsparse.geometry.lattice import Lattice
from pointsparse.kernels import Array
from pointsparse.sparse.creation import sparse_coo_tensor
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseTensor


@dataclass(eq=False)
class Activations:
    """The V sites of one stage for one scan. Change, drop or add rows, and feed it back."""

    centers: Array  # float32 [V, 3]: x, y, z in metres
    features: Array  # float32 [V, C]
    size: tuple[float, ...]  # of a cell: x, y, z in metres
    scan: Array | None = field(default=None, repr=False)  # its source, if a refiner will need it

    def __len__(self) -> int:
        return len(self.centers)


def _same(x: Any) -> Any:
    return x


@dataclass(frozen=True)
class Stage:
    """`step` takes the stage before's result. `to_sites` makes its own a sparse tensor."""

    name: str
    step: Callable[[Any], Any]
    lattice: Lattice
    channels: int
    to_sites: Callable[[Any], SparseTensor] = _same
    from_sites: Callable[[SparseTensor], Any] = _same

    def weights(self) -> int:
        step = getattr(self.step, "func", self.step)  # inside a `partial`
        parameters = step.parameters() if isinstance(step, nn.Module) else []
        return sum(parameter.array.size for parameter in parameters)

    def show(self, result: Any, scan: Array | None) -> Activations:
        """A copy of `result` on the host. `None` stands for a scan that left nothing to compute."""
        cells = np.zeros((len(self.lattice.shape), 0))
        features = np.zeros((0, self.channels), np.float32)
        if result is not None:
            sites = self.to_sites(result)
            cells, features = sites.indices().numpy()[1:], sites.values().numpy()
        size = tuple(self.lattice.size.tolist())
        return Activations(self.lattice.centres(cells), features, size, scan)

    def accept(self, given: Any, device: str) -> Any:
        """The inverse of `show`. Sites go to their nearest cells, where repeats add up."""
        key = f"feed[{self.name!r}]"
        if not isinstance(given, Activations):
            raise InputError(
                f"{key} must be Activations, as run returns, not {type(given).__name__}"
            )
        centres, features = np.asarray(given.centers), np.asarray(given.features, np.float32)
        if centres.shape[1:] != (3,) or features.shape != (len(centres), self.channels):
            raise InputError(
                f"{key} needs centers [V, 3] and features [V, {self.channels}], "
                f"not {list(centres.shape)} and {list(features.shape)}"
            )
        cells = self.lattice.nearest_cells(centres)
        if outside := int((~((cells >= 0) & (self.lattice.shape > cells.T).T).all(axis=0)).sum()):
            raise InputError(f"{key}: {outside} centers lie outside this stage's grid; drop them")
        if not len(centres):
            return None
        indices = np.pad(cells, [(1, 0), (0, 0)]).astype(np.int64)
        shape = (1, *self.lattice.shape, self.channels)
        return self.from_sites(sparse_coo_tensor(indices, features, shape, place=device).coalesce())


def every_cell(rows: Tensor, lattice: Lattice) -> SparseTensor:
    """Frames that have a row for each cell."""
    frames = len(rows) // math.prod(lattice.shape)
    return SparseTensor(Pattern.full((frames, *lattice.shape), rows.array), rows)
