"""The training loop."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from pointsparse import optim
from pointsparse.console import Meter, console
from pointsparse.core.autograd import no_grad
from pointsparse.data.frame import Frame
from pointsparse.data.loader import Loader
from pointsparse.errors import InputError
from pointsparse.evaluation.scoring import Scores
from pointsparse.files import write_json
from pointsparse.models.blocks import NORM_MOMENTUM
from pointsparse.models.checkpoint import Checkpoint
from pointsparse.models.detector import Detector
from pointsparse.nn.layers import Normalizing
from pointsparse.training.events import EventLog
from pointsparse.training.settings import TrainSettings

LAST, BEST, METRICS = "last.safetensors", "best.safetensors", "metrics.json"
CALIBRATION_FRAMES = 32
ADAM_BETA2 = 0.99
RECENT_STEPS = 30  # over which the loss and the time left are averaged


@dataclass
class Progress:
    """With the weights and the optimiser's arrays, this is all that resuming needs."""

    step: int = 0
    seconds: float = 0.0  # kept only under `train.minutes`, so that other runs repeat byte for byte
    validations: int = 0
    best: float = -1.0


class Trainer:
    """Trains the detector of `start`, carrying on from its progress if it has any."""

    def __init__(
        self,
        start: Checkpoint,
        loader: Loader,
        settings: TrainSettings,
        validate: Callable[[Detector], Scores],
        keep_best: bool,
    ) -> None:
        self.detector, self.loader, self.settings = start.detector, loader, settings
        self.validate, self.keep_best = validate, keep_best
        self.progress = Progress(**start.progress)
        self.schedule = optim.OneCycle(settings.lr, settings.warmup)
        parameters, decay = self.detector.parameters(), settings.weight_decay
        self.optimizer: optim.Optimizer = (
            optim.AdamW(parameters, betas=(0.9, ADAM_BETA2), weight_decay=decay)
            if settings.optimizer == "adamw"
            else optim.SGD(parameters, weight_decay=decay)
        )
        if start.optimizer:
            self.optimizer.set_state_dict(start.optimizer)
        self._norms = [m for m in self.detector.modules() if isinstance(m, Normalizing)]

    def run(self, folder: Path) -> Scores:
        """Train to the end of the budget, and return the scores of the last checkpoint."""
        self._save(folder)
        with closing(EventLog(folder, self.progress.step + 1)) as log:
            with closing(self.loader.batches(self.progress.step)) as batches:
                self._train(batches, folder, log)
            scores = self._validate(folder, log, self.settings.validations)
        write_json(folder / METRICS, scores.to_json())
        return scores

    def _train(self, batches: Iterator[list[Frame]], folder: Path, log: EventLog) -> None:
        progress, settings, frames = self.progress, self.settings, len(self.loader.dataset.ids)
        recent: deque[tuple[float, float]] = deque(maxlen=RECENT_STEPS)
        with Meter("training") as meter:
            while (done := settings.share_done(progress.step, progress.seconds, frames)) < 1:
                began = time.monotonic()
                if progress.step % settings.save_every == 0:
                    self._save(folder)
                if (due := math.floor(done * settings.validations)) > progress.validations:
                    self._validate(folder, log, due)
                self.schedule.apply(self.optimizer, done)
                figures = self._step(next(batches), folder)
                seconds = time.monotonic() - began
                if settings.minutes is not None and recent:  # the first step may have compiled
                    progress.seconds += seconds
                log.scalars(progress.step, {**figures, "train/step_seconds": seconds})
                recent.append((seconds, figures["loss/total"]))
                typical, loss = np.median(recent, axis=0)
                left = settings.seconds_left(progress.step, progress.seconds, frames, typical)
                meter.show(done, left, f"step {progress.step}  loss {loss:.3f}")

    def _step(self, frames: Sequence[Frame], folder: Path) -> Mapping[str, float]:
        """One update, unless anything about it is not finite. Returns the figures to log."""
        self._average_statistics(self.progress.step)
        self.optimizer.zero_grad()
        with np.errstate(all="ignore"):  # checked just below, with a better message
            terms = self.detector.train().loss(frames)
            first, *others = terms.values()
            total = sum(others, first)
            total.backward()
            norm = optim.clip_grad_norm(self.optimizer.parameters, self.settings.clip_norm)
        figures = {f"loss/{name}": term.item() for name, term in terms.items()}
        figures |= {"loss/total": total.item(), "train/gradient_norm": norm}
        for name, value in figures.items():
            if not math.isfinite(value):
                where = (
                    f"step {self.progress.step + 1}, on frames {', '.join(f.id for f in frames)}"
                )
                raise _diverged(f"{name} is {value} at {where}", folder)
        with np.errstate(all="ignore"):
            self.optimizer.step()
        self.progress.step += 1
        return figures | {"train/lr": self.optimizer.lr}

    def _average_statistics(self, batches_seen: int) -> None:
        """Keep a plain mean until the momentum takes over, so initial values leave no trace."""
        for norm in self._norms:
            norm.momentum = min(NORM_MOMENTUM, batches_seen / (batches_seen + 1))

    def _validate(self, folder: Path, log: EventLog, number: int) -> Scores:
        # The running statistics trail the weights by 100 steps, so measure them afresh.
        batches = min(self.progress.step, math.ceil(CALIBRATION_FRAMES / self.settings.batch_size))
        with no_grad(), np.errstate(all="ignore"):
            for seen, step in enumerate(range(self.progress.step - batches, self.progress.step)):
                self._average_statistics(seen)
                self.detector.train()([frame.points for frame in self.loader.batch(step)])
        self._save(folder)  # first, so that a failure in scoring loses nothing
        scores = self.validate(self.detector.eval())
        log.scores(self.progress.step, scores)
        console.print(f"step {self.progress.step}: mean camera-free 3-D AP {scores.mean_3d():.2f}")
        self.progress.validations = number
        if self.keep_best and scores.mean_3d() > self.progress.best:
            self.progress.best = scores.mean_3d()
            Checkpoint(self.detector, asdict(self.progress)).save(folder / BEST)
        self._save(folder)
        return scores

    def _save(self, folder: Path) -> None:
        for name, state in self.detector.state_dict().items():
            if not np.isfinite(state.array).all():
                frames = self.loader.batch(max(self.progress.step - 1, 0))
                where = f"step {self.progress.step}, on frames {', '.join(f.id for f in frames)}"
                raise _diverged(f"{name} is not finite after {where}", folder)
        checkpoint = Checkpoint(self.detector, asdict(self.progress), self.optimizer.state_dict())
        checkpoint.save(folder / LAST)


def _diverged(what: str, folder: Path) -> InputError:
    return InputError(
        f"training stopped, as a value is non-finite: {what}. {folder / LAST} holds the last good "
        "weights. Check those frames, or start again with a lower train.lr."
    )
