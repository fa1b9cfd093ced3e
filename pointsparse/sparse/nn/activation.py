"""Activation layers."""

from pointsparse.nn.module import Module
from pointsparse.sparse.nn import functional
from pointsparse.sparse.tensor import SparseCooTensor


class ReLU(Module):
    def __init__(self, name: str | None = None) -> None:
        pass

    def forward(self, x: SparseCooTensor) -> SparseCooTensor:
        return functional.relu(x)
