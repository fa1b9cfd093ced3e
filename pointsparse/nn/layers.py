"""Dense layers. Channels come last."""

import math
from collections.abc import Sequence

import numpy as np

from pointsparse import kernels
from pointsparse.core.ops import as_rows
from pointsparse.core.tensor import Tensor, float_arrays
from pointsparse.nn import functional
from pointsparse.nn.module import Module, Parameter
from pointsparse.nn.window import Padding, Sizes, per_axis


class Weighted(Module):
    """A `weight [*kernel, Cin, Cout]`, normal with variance 2 / fan-in, and a `bias` at 0."""

    def __init__(
        self, kernel: Sequence[int], in_channels: int, out_channels: int, bias: bool
    ) -> None:
        channels = per_axis("the channel counts", [in_channels, out_channels], 2)
        self.weight = Parameter(np.zeros((*kernel, *channels), np.float32))
        self.bias = Parameter(np.zeros(out_channels, np.float32)) if bias else None
        self.reset_parameters(np.random.default_rng())

    def reset_parameters(self, rng: np.random.Generator) -> None:
        deviation = math.sqrt(2 / math.prod(self.weight.shape[:-1]))
        self.weight.set_value(deviation * rng.standard_normal(self.weight.shape, np.float32))
        if self.bias is not None:
            self.bias.set_value(np.zeros(self.bias.shape))


class Linear(Weighted):
    """`x @ weight + bias` over the last axis."""

    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        super().__init__((), in_features, out_features, bias)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Conv2D(Weighted):
    """`functional.conv2d` on `[B, H, W, C]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(per_axis("kernel_size", kernel_size, 2), in_channels, out_channels, bias)
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        window = (self.stride, self.padding, self.dilation)
        return functional.conv2d(x, self.weight, self.bias, *window)


class Conv2DTranspose(Weighted):
    """`functional.conv2d_transpose` on `[B, H, W, C]`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(per_axis("kernel_size", kernel_size, 2), in_channels, out_channels, bias)
        self.stride, self.padding = stride, padding
        self.output_padding, self.dilation = output_padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        window = (self.stride, self.padding, self.output_padding, self.dilation)
        return functional.conv2d_transpose(x, self.weight, self.bias, *window)


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(x)


class Normalizing(Module):
    """The state and arithmetic of dense and sparse batch normalisation.

    As in Paddle, `running = momentum * running + (1 - momentum) * batch`, with the biased variance.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float,
        epsilon: float,
        weight: bool = True,
        bias: bool = True,
        use_global_stats: bool | None = None,
    ) -> None:
        self.momentum, self.epsilon, self.use_global_stats = momentum, epsilon, use_global_stats
        zeros = np.zeros(per_axis("num_features", num_features, 1), np.float32)
        self.weight = Parameter(zeros + 1) if weight else None
        self.bias = Parameter(zeros) if bias else None
        self._mean, self._variance = Tensor(zeros), Tensor(zeros + 1)

    def reset_parameters(self, rng: np.random.Generator) -> None:
        for state, start in (self.weight, 1), (self.bias, 0), (self._mean, 0), (self._variance, 1):
            if state is not None:
                state.set_value(np.full(state.shape, start))

    def normalize(self, x: Tensor, relu: bool) -> Tensor:
        """Normalise the last axis of `x` over all its other axes."""
        if x.shape[-1:] != self._mean.shape:
            raise ValueError(f"the layer has {len(self._mean)} channels; its input is {x.shape}")
        rows = as_rows(x)
        frozen = not self.training if self.use_global_stats is None else self.use_global_stats
        from_batch = not frozen and len(rows) > 0
        mean, variance = self._mean.array, self._variance.array
        if from_batch:
            mean, variance = kernels.channel_moments(*float_arrays(rows))
            for running, batch in (self._mean, mean), (self._variance, variance):
                running.set_value(self.momentum * running.array + (1 - self.momentum) * batch)
        y = functional.normalize(
            rows,
            mean,
            variance,
            self.weight,
            self.bias,
            epsilon=self.epsilon,
            from_batch=from_batch,
            relu=relu,
        )
        return y.reshape(x.shape)


class BatchNorm(Normalizing):
    """Batch normalisation of the last axis."""

    def __init__(self, num_features: int, momentum: float = 0.9, epsilon: float = 1e-5) -> None:
        super().__init__(num_features, momentum, epsilon)

    def forward(self, x: Tensor, *, relu: bool = False) -> Tensor:
        """`relu=True` applies a ReLU in the same pass over memory."""
        return self.normalize(x, relu)
