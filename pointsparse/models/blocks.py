"""The unit that detectors are built from."""

from typing import Any

from pointsparse import nn, sparse
from pointsparse.nn.layers import Weighted

NORM_MOMENTUM, NORM_EPSILON = 0.99, 1e-3


class Block(nn.Module):
    """A convolution without bias, batch normalisation and ReLU."""

    def __init__(self, conv: Weighted, norm: type[nn.BatchNorm | sparse.nn.BatchNorm]) -> None:
        self.conv = conv
        self.norm = norm(conv.weight.shape[-1], NORM_MOMENTUM, NORM_EPSILON)

    def forward(self, x: Any) -> Any:
        return self.norm(self.conv(x), relu=True)
