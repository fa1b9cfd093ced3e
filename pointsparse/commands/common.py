"""The keys that every command takes: where it runs, and where it writes."""

import itertools
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path

from pointsparse.console import console
from pointsparse.core.device import check_precision, choose_device
from pointsparse.core.ranks import ALONE, Ranks
from pointsparse.errors import InputError, require
from pointsparse.files import locked
from pointsparse.kernels.cpu.jit import get_num_threads, set_num_threads
from pointsparse.models.checkpoint import load
from pointsparse.models.detector import Detector


@dataclass
class CommonSettings:
    output: Path | None = None
    device: str = "auto"
    precision: str = "float32"
    threads: int | None = None
    plugins: list[str] = field(default_factory=list)  # `read_request` has imported them

    def check_hardware(self) -> None:
        """Refuse what `choose_hardware` would, as far as that needs no hold on a GPU."""
        self._check_threads()
        if not self.device.startswith(("auto", "cuda", "gpu")):
            choose_device(self.device)
        check_precision(self.precision, self.device)

    def _check_threads(self) -> None:
        require(self.threads is None or self.threads > 0, "threads", self.threads, "1 or more")

    def choose_threads(self, ranks: Ranks = ALONE) -> None:
        self._check_threads()
        if self.threads is not None:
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

    def plugin_words(self) -> list[str]:
        """What a later command needs to open this one's results."""
        return [f"plugins=[{','.join(self.plugins)}]"] if self.plugins else []

    def load_detector(self, checkpoint: Path) -> Detector:
        return load(checkpoint, self.choose_hardware(), self.precision)

    @cached_property
    def locks(self) -> ExitStack:
        """Those of the folders being written, which are held until the command ends."""
        return ExitStack()

    def lock(self, folder: Path) -> None:
        self.locks.enter_context(locked(folder))

    def claim_output(self, command: str, names: Iterable[str]) -> Path:
        """Make and lock the output folder, in which none of the `names` may exist yet."""
        folder = self.output or _new_folder(Path("runs", command))
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"output={folder}: {error.strerror}; name a folder") from None
        self.lock(folder)
        for name in names:
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name} exists and will not be overwritten; give another output="
                )
        return folder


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
