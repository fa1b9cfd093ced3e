"""The training loop."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointsparse import optim
from pointsparse.console import Meter, console
from pointsparse.core.autograd import no_grad
from pointsparse.data.frame import Frame
from pointsparse.data.loader import Loader
from pointsparse.data.placed import Placed
from pointsparse.errors import InputError, is_count, is_number
from pointsparse.evaluation.scoring import METRICS, Scores, detect_all, score
from pointsparse.evaluation.tables import summarise_scores
from pointsparse.files import write_json
from pointsparse.models.blocks import NORM_MOMENTUM
from pointsparse.models.checkpoint import Checkpoint
from pointsparse.nn.norm import Normalizing
from pointsparse.sparse.nn import SyncBatchNorm
from pointsparse.training.events import EventLog
from pointsparse.training.gradients import backpropagate_batch
from pointsparse.training.settings import TrainSettings
from pointsparse.training.stopping import Stopped, StopRequest, UntilStopped

LAST, BEST = "last.safetensors", "best.safetensors"
CALIBRATION_FRAMES = 32
ADAM_BETA2 = 0.99
RECENT_STEPS = 30  # over which the loss and the time left are averaged
STOPPING = "\nSaving, then stopping. Another Ctrl-C stops at once.\n"


@dataclass
class Progress:
    """With the weights and the optimiser's arrays, this is all that resuming needs."""

    step: int = 0
    seconds: float = 0.0  # kept only under `train.minutes`, so that other runs repeat byte for byte
    validations: int = 0
    best: float = -1.0

    @classmethod
    def check(cls, saved: Mapping[str, Any], path: Path) -> None:
        usual = asdict(cls())
        for name, value in saved.items():
            counted = isinstance(usual.get(name), int)
            if name not in usual or not (is_count(value, 0) if counted else is_number(value)):
                raise InputError(f"{path}: its progress ({name}) is damaged; use it as init=")


@dataclass(frozen=True)
class Validation:
    dataset: Placed
    iou_limits: Mapping[str, float]
    unseen: bool  # if not, its scores must not pick a best checkpoint


class Trainer:
    """Trains the detector of `start`, carrying on from its progress if it has any.

    Each of the loader's ranks runs one. They take every decision alike, and the first alone writes.
    """

    def __init__(
        self, start: Checkpoint, loader: Loader, settings: TrainSettings, validation: Validation
    ) -> None:
        self.detector, self.loader, self.settings = start.detector, loader, settings
        self.validation, self.ranks = validation, loader.ranks
        if self.ranks.size > 1:
            SyncBatchNorm.convert_sync_batchnorm(self.detector)
        self.progress = Progress(**start.progress)
        if self.share_done() > 1:
            raise InputError(
                f"this run is already at step {self.progress.step}; "
                "train.steps and train.epochs count from its start, so give a larger one"
            )
        self.schedule = optim.OneCycle(settings.lr, settings.warmup)
        parameters, decay = self.detector.named_parameters(), settings.weight_decay
        adaptive = optim.Muon if settings.optimizer == "muon" else optim.AdamW
        self.optimizer: optim.Optimizer = (
            optim.SGD(parameters, weight_decay=decay)
            if settings.optimizer == "sgd"
            else adaptive(parameters, betas=(0.9, ADAM_BETA2), weight_decay=decay)
        )
        if start.optimizer:
            try:
                self.optimizer.set_state_dict(start.optimizer)
            except ValueError:
                raise InputError("a resumed run keeps its train.optimizer; use init=") from None
        self._norms = [m for m in self.detector.modules() if isinstance(m, Normalizing)]
        self._stop = StopRequest(STOPPING if self.ranks.leads else "")

    def share_done(self) -> float:
        frames = len(self.loader.dataset.ids)
        return self.settings.share_done(self.progress.step, self.progress.seconds, frames)

    def run(self, folder: Path) -> Scores:
        """Train to the end of the budget, and return the scores of the last checkpoint.

        Ctrl-C or SIGTERM saves the step in hand, and raises `Stopped`.
        """
        with self._stop:
            scores = self._run(folder)
            self._stop_if_asked(folder)
        return scores

    def _run(self, folder: Path) -> Scores:
        if self.ranks.leads:
            (folder / METRICS).unlink(missing_ok=True)  # a lengthened run outdates it
        self._save(folder)
        first_step = self.progress.step + 1
        with closing(EventLog(folder, first_step)) if self.ranks.leads else nullcontext() as log:
            with closing(self.loader.batches(self.progress.step)) as batches:
                self._train(batches, folder, log)
            scores = self._validate(folder, log, self.settings.validations)
        if self.ranks.leads:
            write_json(folder / METRICS, scores.to_json())
        return scores

    def _train(self, batches: Iterator[list[Frame]], folder: Path, log: EventLog | None) -> None:
        progress, settings, frames = self.progress, self.settings, len(self.loader.dataset.ids)
        passed = math.floor(self.share_done() * settings.validations)
        progress.validations = min(progress.validations, passed)  # the budget may have grown
        # Detecting in a frame costs about a third of training on it.
        validation_steps = len(self.validation.dataset.ids) / settings.batch_size / 3
        recent: deque[tuple[float, float]] = deque(maxlen=RECENT_STEPS)
        first_step, step_seconds = progress.step + 1, math.inf
        with Meter("training") as meter:
            while (done := self.share_done()) < 1:
                self._stop_if_asked(folder)
                began, due = time.monotonic(), math.floor(done * settings.validations)
                if due > progress.validations and settings.can_validate(
                    validation_steps * step_seconds
                ):
                    scores = self._validate(folder, log, due)
                    console.print(f"step {progress.step}: {summarise_scores(scores)}")
                self.schedule.apply(self.optimizer, done)
                figures = self._step(next(batches), folder)
                seconds = max(self.ranks.gather(time.monotonic() - began))
                if log:
                    log.training_step(progress.step, figures, settings.batch_size, seconds)
                if progress.step == first_step:  # it may have compiled, so its time tells nothing
                    continue
                if settings.minutes is not None:
                    progress.seconds += seconds
                recent.append((seconds, figures["loss/total"]))
                step_seconds, loss = np.median(recent, axis=0)
                left = settings.seconds_left(progress.step, progress.seconds, frames, step_seconds)
                meter.show(self.share_done(), left, f"step {progress.step}  loss {loss:.3f}")

    def _step(self, frames: Sequence[Frame], folder: Path) -> Mapping[str, float]:
        """One update, unless anything about it is not finite. Returns the figures to log."""
        self._average_statistics(self.progress.step)
        self.optimizer.zero_grad()
        with np.errstate(all="ignore"):  # checked just below, with a better message
            batch_size = self.settings.batch_size
            terms = backpropagate_batch(self.detector.train(), frames, batch_size, self.ranks)
            norm = optim.clip_grad_norm(self.optimizer.parameters, self.settings.clip_norm)
        figures = {f"loss/{name}": term for name, term in terms.items()}
        figures["train/gradient_norm"] = norm
        for name, value in figures.items():
            if not math.isfinite(value):
                where = self._where(self.progress.step + 1, frames)
                raise _diverged(f"{name} is {value} at {where}", folder)
        if self.progress.step and self.progress.step % self.settings.save_every == 0:
            self._save(folder)  # only now are these weights known to give a finite loss
        with np.errstate(all="ignore"):
            self.optimizer.step()
        self.progress.step += 1
        return figures | {"train/lr": self.optimizer.lr}

    def _average_statistics(self, batches_seen: int) -> None:
        """Keep a plain mean until the momentum takes over, so initial values leave no trace."""
        for norm in self._norms:
            norm.momentum = min(NORM_MOMENTUM, batches_seen / (batches_seen + 1))

    def _calibrate(self) -> None:
        """The running statistics trail the weights by 100 steps, so measure them afresh."""
        batches = min(self.progress.step, math.ceil(CALIBRATION_FRAMES / self.settings.batch_size))
        grid, seen = self.detector.sensor.grid, 0
        for step in range(self.progress.step - batches, self.progress.step):
            frames = self.loader.batch(step)
            # Counting an empty batch would keep some of the old values, which resuming alters.
            if any(self.ranks.gather(any(grid.contains(f.points).any() for f in frames))):
                self._average_statistics(seen)
                self.detector.train().loss(frames)
                seen += 1

    def _validate(self, folder: Path, log: EventLog | None, number: int) -> Scores:
        with no_grad(), np.errstate(all="ignore"):
            self._calibrate()
        self._save(folder)  # first, so that a failure in scoring loses nothing
        dataset, limits = self.validation.dataset, self.validation.iou_limits
        mine = UntilStopped(self.ranks.share(range(len(dataset.ids))), self._stop)
        share = detect_all(self.detector.eval(), dataset, mine)
        self._stop_if_asked(folder)
        sightings = self.ranks.join(share)
        scores = score(sightings, dataset, self.detector.sensor, limits)
        if log:
            log.scores(self.progress.step, scores)
            log.weights(self.progress.step, self.detector)
            log.pictures(self.progress.step, dataset, sightings, self.detector.sensor)
        self.progress.validations = number
        if self.validation.unseen and scores.mean_3d() > self.progress.best:
            self.progress.best = scores.mean_3d()
            if self.ranks.leads:
                Checkpoint(self.detector, asdict(self.progress)).save(folder / BEST)
        self._save(folder)
        return scores

    def _stop_if_asked(self, folder: Path) -> None:
        """All ranks stop at the same place, whichever of them got the signal."""
        if number := max(self.ranks.gather(self._stop.signal)):
            self._save(folder)
            self.ranks.gather(None)  # a launcher may end the job once any rank has exited
            raise Stopped(number)

    def _save(self, folder: Path) -> None:
        for name, state in self.detector.state_dict().items():
            if not np.isfinite(state.array).all():
                frames = self.loader.batch(max(self.progress.step - 1, 0))
                where = self._where(self.progress.step, frames)
                raise _diverged(f"{name} is not finite after {where}", folder)
        if self.ranks.leads:
            slots = self.optimizer.state_dict()
            Checkpoint(self.detector, asdict(self.progress), slots).save(folder / LAST)

    def _where(self, step: int, share: Sequence[Frame]) -> str:
        return f"step {step}, on frames {', '.join(self.ranks.join([f.id for f in share]))}"


def _diverged(what: str, folder: Path) -> InputError:
    return InputError(
        f"training stopped, as a value is non-finite: {what}. {folder / LAST} holds the last good "
        "weights. Check those frames, or start again with a lower train.lr."
    )
