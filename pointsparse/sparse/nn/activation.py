"""Activation layers. `functional.activation` describes what they compute."""

from pointsparse.nn.module import Module
from pointsparse.sparse.nn import functional
from pointsparse.sparse.tensor import SparseTensor


class ReLU(Module):
    def __init__(self, name: str | None = None) -> None:
        pass

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.relu(x)


class ReLU6(Module):
    def __init__(self, name: str | None = None) -> None:
        pass

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.relu6(x)


class LeakyReLU(Module):
    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        self.negative_slope = negative_slope

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.leaky_relu(x, self.negative_slope)


class Softmax(Module):
    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        self.axis = axis

    def forward(self, x: SparseTensor) -> SparseTensor:
        return functional.softmax(x, self.axis)
