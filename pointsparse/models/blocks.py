"""The unit that detectors are built from."""

from typing import Any

import numpy as np

from pointsparse import kernels, nn, sparse
from pointsparse.core.autograd import is_recording
from pointsparse.nn.layers import Weighted

NORM_MOMENTUM, NORM_EPSILON = 0.99, 1e-3


class Block(nn.Module):
    """A convolution without bias, batch normalisation and ReLU. Inference fuses the three."""

    _folded: tuple[object, kernels.Filters] | None = None

    def __init__(self, conv: Weighted, norm: type[nn.BatchNorm | sparse.nn.BatchNorm]) -> None:
        self.conv = conv
        self.norm = norm(conv.weight.shape[-1], NORM_MOMENTUM, NORM_EPSILON)

    def forward(self, x: Any) -> Any:
        if is_recording() or not self.norm.frozen:
            return self.norm(self.conv(x), relu=True)
        connection = self.conv.connect(x)
        return connection.infer(self._filters(connection.rows.dtype), relu=True)

    def _filters(self, dtype: np.dtype[Any]) -> kernels.Filters:
        """The weights with the norm folded in, packed once for each state of the two."""
        weight, norm = self.conv.weight, self.norm
        sources = (weight, norm.weight, norm.bias, norm._mean, norm._variance)
        state = (
            dtype,
            weight.precision,
            norm.epsilon,
            [x.version for x in sources if x is not None],
        )
        if (folded := self._folded) is None or folded[0] != state:
            scale, shift = norm.as_affine()
            taps = (weight.array * scale).astype(dtype).reshape(-1, *weight.shape[-2:])
            folded = self._folded = state, kernels.pack_filters(taps, shift, weight.precision)
        return folded[1]
