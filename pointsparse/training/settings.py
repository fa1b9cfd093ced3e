"""The `train.` keys, and how a run's length follows from them."""

import math
from dataclasses import dataclass

from pointsparse.errors import InputError, is_number, require

BUDGETS = ("epochs", "steps", "minutes")
VALIDATION_SHARE = 0.05


@dataclass
class TrainSettings:
    epochs: float | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 2
    optimizer: str = "adamw"
    lr: float = 0.003  # the peak of the one-cycle schedule
    warmup: float = 0.4  # the share of the run that leads up to that peak
    weight_decay: float = 0.01
    clip_norm: float = 10.0
    save_every: int = 200  # steps
    validations: int = 4  # spread evenly over the run; the last is at its end

    def check(self) -> None:
        budgets = [name for name in BUDGETS if getattr(self, name) is not None]
        if len(budgets) != 1:
            raise InputError("give exactly one of train.epochs, train.steps and train.minutes")
        for name in *budgets, "batch_size", "lr", "clip_norm", "save_every", "validations":
            value = getattr(self, name)
            require(is_number(value) and value > 0, f"train.{name}", value, "above 0")
        require(0 <= self.weight_decay < math.inf, "train.weight_decay", self.weight_decay, "0 up")
        require(0 <= self.warmup < 1, "train.warmup", self.warmup, "from 0 to below 1")
        known = self.optimizer in ("adamw", "muon", "sgd")
        require(known, "train.optimizer", self.optimizer, "adamw, muon or sgd")

    def share_done(self, step: int, seconds: float, frames: int) -> float:
        """The share of the budget that `step` steps in `seconds` use, on a set of `frames`."""
        if self.minutes is not None:
            return min(seconds / 60 / self.minutes, 1)
        return step / self._total_steps(frames)

    def seconds_left(self, step: int, seconds: float, frames: int, step_seconds: float) -> float:
        if self.minutes is not None:
            return max(60 * self.minutes - seconds, 0)
        return (self._total_steps(frames) - step) * step_seconds

    def can_validate(self, seconds_each: float) -> bool:
        """Whether there is time to score during the run. Minutes are meant for training."""
        during = (self.validations - 1) * seconds_each
        return self.minutes is None or during <= VALIDATION_SHARE * 60 * self.minutes

    def _total_steps(self, frames: int) -> int:
        return self.steps or math.ceil((self.epochs or 0) * frames / self.batch_size)
