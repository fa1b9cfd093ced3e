"""The keys that every command takes: where it runs, and where it writes."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pointsparse.core.device import resolve_device
from pointsparse.errors import InputError, require
from pointsparse.kernels.cpu.jit import set_num_threads


@dataclass
class CommonSettings:
    output: Path | None = None
    device: str = "auto"
    threads: int | None = None

    def choose_hardware(self) -> str:
        """Set the thread count, and return the device."""
        if self.threads is not None:
            require(self.threads > 0, "threads", self.threads, "1 or more")
            set_num_threads(self.threads)
        return resolve_device(self.device)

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
