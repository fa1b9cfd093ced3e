"""The keys that every command takes: where it runs, and where it writes."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pointsparse.console import console
from pointsparse.core.device import check_precision, choose_device
from pointsparse.core.ranks import ALONE, Ranks
from pointsparse.errors import InputError, require
from pointsparse.kernels.cpu.jit import get_num_threads, set_num_threads
from pointsparse.models.checkpoint import load
from pointsparse.models.detector import Detector


@dataclass
class CommonSettings:
    output: Path | None = None
    device: str = "auto"
    precision: str = "float32"
    threads: int | None = None

    def choose_threads(self, ranks: Ranks = ALONE) -> None:
        if self.threads is not None:
            require(self.threads > 0, "threads", self.threads, "1 or more")
            set_num_threads(self.threads)
        elif ranks.core_sharers > 1:
            set_num_threads(max(1, get_num_threads() // ranks.core_sharers))

    def choose_hardware(self, ranks: Ranks = ALONE) -> str:
        """Set the thread count, and return the device."""
        self.choose_threads(ranks)
        device, no_gpu = choose_device(self.device, ranks.local_rank)
        reasons = ranks.gather(no_gpu)
        if any(reasons) and not all(reasons):
            rank, reason = next(pair for pair in enumerate(reasons) if pair[1])
            raise InputError(
                f"rank {rank} has no GPU, though others do: {reason}. Or use device=cpu"
            )
        if no_gpu:
            console.print(f"No usable GPU, so using the CPU: {no_gpu}.")
        check_precision(self.precision, device)
        return device

    def load_detector(self, checkpoint: Path) -> Detector:
        return load(checkpoint, self.choose_hardware(), self.precision)

    def claim_output(self, command: str, names: Iterable[str]) -> Path:
        """Make the output folder, in which none of the `names` to be written may exist yet."""
        if self.output is None:
            return _new_folder(Path("runs", command))
        for name in names:
            if (self.output / name).exists():
                raise InputError(
                    f"{self.output / name} exists and will not be overwritten; give another output="
                )
        try:
            self.output.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"output={self.output}: {error.strerror}; name a folder") from None
        return self.output


def _new_folder(parent: Path) -> Path:
    stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    parent.mkdir(parents=True, exist_ok=True)
    for repeat in itertools.count(1):
        folder = parent / (stamp if repeat == 1 else f"{stamp}_{repeat}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder
