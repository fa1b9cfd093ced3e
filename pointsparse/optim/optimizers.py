"""Optimisers. `lr` and `momentum` are plain attributes that a schedule may set at every step."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pointsparse import kernels
from pointsparse.core.tensor import Tensor
from pointsparse.kernels import Array

Parameters = Iterable[Tensor] | Mapping[str, Tensor]

NARROWEST_MATRIX = 16
ADAM_STEP = 0.2  # the root mean square of its update, at a rate of 1
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.775, 2.0315), 4
GRAM_FLOOR = 1e-6  # keeps rounding from making an eigenvalue negative, which would run away


class Optimizer:
    """Keeps a step count and the `slots` of each parameter. Subclasses define `_update`."""

    def __init__(
        self,
        parameters: Parameters,
        slots: Sequence[str],
        lr: float,
        momentum: float,
        weight_decay: float,
    ) -> None:
        named = dict(
            parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters)
        )
        self.parameters: list[Tensor] = list(named.values())
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay
        self._state = {
            name: {"steps": np.zeros(1, np.int64)}
            | {slot: np.zeros_like(p.array) for slot in slots}
            for name, p in named.items()
        }

    def step(self) -> None:
        """Update the parameters that have a gradient."""
        for parameter, state in zip(self.parameters, self._state.values(), strict=True):
            if (gradient := parameter.grad) is not None:
                for slot in list(state)[1:]:  # the layer may have moved since
                    state[slot] = kernels.beside(state[slot], parameter.array)
                steps, *slots = state.values()
                steps += 1
                self._update(parameter.array, gradient.array, slots, steps.item())
                parameter.mark_changed()

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def state_dict(self) -> dict[str, Array]:
        """The live arrays that a resumed run needs, by their parameter's name or position."""
        states = self._state.items()
        return {f"{name}.{slot}": array for name, state in states for slot, array in state.items()}

    def set_state_dict(self, state: Mapping[str, Array]) -> None:
        mine = self.state_dict()
        if {k: v.shape for k, v in state.items()} != {k: v.shape for k, v in mine.items()}:
            raise ValueError("the state belongs to another optimiser or to other parameters")
        for name, array in mine.items():
            array[...] = kernels.beside(state[name], array)

    def _update(self, weight: Array, gradient: Array, slots: list[Array], step: int) -> None:
        raise NotImplementedError


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019). `momentum` is beta1."""

    _SLOTS = ("mean", "square")

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, self._SLOTS, lr, betas[0], weight_decay)
        self.beta2, self.epsilon = betas[1], epsilon

    def _update(self, weight: Array, gradient: Array, slots: list[Array], step: int) -> None:
        # Both bias corrections fold into the rate and epsilon.
        correction = math.sqrt(1 - self.beta2**step)
        kernels.adamw_step(
            weight,
            gradient,
            slots[0],
            slots[1],
            keep=1 - self.lr * self.weight_decay,
            rate=self.lr * correction / (1 - self.momentum**step),
            beta1=self.momentum,
            beta2=self.beta2,
            epsilon=self.epsilon * correction,
        )


class Muon(AdamW):
    """Weight matrices follow their momentum with its singular values evened out (Jordan, 2024).

    The step is scaled to the usual size of AdamW's, which updates all that is not such a matrix.
    """

    _SLOTS = ("momentum", "square")  # a matrix's is a sum, so AdamW must not take it for its mean

    def _update(self, weight: Array, gradient: Array, slots: list[Array], step: int) -> None:
        shape = (math.prod(weight.shape[:-1]), weight.shape[-1]) if weight.ndim > 1 else (1, 1)
        if min(shape) < NARROWEST_MATRIX:
            return super()._update(weight, gradient, slots, step)
        velocity = slots[0]
        velocity *= self.momentum
        velocity += gradient
        ahead = (gradient + self.momentum * velocity).reshape(shape)
        size = self.lr * ADAM_STEP * math.sqrt(max(shape))
        weight *= 1 - self.lr * self.weight_decay
        weight -= _evened(ahead, size).reshape(weight.shape)


def _evened(matrix: Array, size: float) -> Array:
    """`matrix` with singular values near `size`, by Newton-Schulz steps on its Gram matrix."""
    if len(matrix) < matrix.shape[1]:
        return _evened(matrix.T, size).T
    a, b, c = NEWTON_SCHULZ
    with kernels.one_blas_thread():
        gram = matrix.T @ matrix
        bound = np.sqrt(np.square(gram.astype(np.float64)).sum()).astype(gram.dtype) + 1e-30
        identity = kernels.beside(np.eye(len(gram), dtype=gram.dtype), gram)
        gram, product = gram / bound + GRAM_FLOOR * identity, identity * (size / np.sqrt(bound))
        for _ in range(NEWTON_SCHULZ_STEPS):
            factor = a * identity + gram @ (b * identity + c * gram)
            gram, product = factor @ gram @ factor, product @ factor
        evened: Array = matrix @ product
    return evened


class SGD(Optimizer):
    """`v = momentum * v + gradient + weight_decay * w`, then `w -= lr * v`."""

    def __init__(
        self,
        parameters: Parameters,
        lr: float = 1e-2,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, ("velocity",), lr, momentum, weight_decay)

    def _update(self, weight: Array, gradient: Array, slots: list[Array], step: int) -> None:
        (velocity,) = slots
        velocity *= self.momentum
        velocity += gradient + self.weight_decay * weight
        weight -= self.lr * velocity


def clip_grad_norm(parameters: Iterable[Tensor], max_norm: float) -> float:
    """Scale all gradients so that their joint norm is at most `max_norm`; return the norm before.

    If that norm is not finite the gradients are left alone, and the caller should not step.
    """
    gradients = [(p, gradient) for p in parameters if (gradient := p.grad) is not None]
    arrays = [gradient.array for _, gradient in gradients]
    norm = math.sqrt(kernels.sum_squares(arrays)) if arrays else 0.0
    if max_norm < norm < math.inf:
        for parameter, gradient in gradients:
            parameter.grad = gradient * (max_norm / norm)
    return norm
