"""Commands written the way this user runs them, ready to paste."""

import os
import shlex
import sys
from dataclasses import dataclass

COMMANDS = {
    "train": ("train.py", "train a detector"),
    "eval": ("eval.py", "score a checkpoint, or results"),
    "detect": ("tools/detect.py", "find objects in scans"),
    "visualize": ("tools/visualize.py", "draw what it sees"),
    "check-data": ("tools/check_data.py", "check data; suggest settings"),
    "import-checkpoint": ("tools/import_checkpoint.py", "convert OpenPCDet's weights"),
    "doctor": ("tools/doctor.py", "check this machine"),
    "benchmark": ("tools/benchmark.py", "time the kernels"),
}


@dataclass(frozen=True)
class Spelling:
    installed: bool

    def command(self, name: str, *overrides: str) -> str:
        program = ["pointsparse", name] if self.installed else ["python", COMMANDS[name][0]]
        return self.program(*program, *overrides, extra="viz" if name == "visualize" else None)

    def entry(self, name: str) -> list[str]:
        """Python's arguments that start the running command again."""
        return ["-P", "-m", "pointsparse", name] if self.installed else [sys.argv[0]]

    def program(self, *words: str, extra: str | None = None) -> str:
        extras = ["--extra", extra] if extra else []
        launcher = ["uv", "run", *extras] if "UV" in os.environ else []  # `uv run` sets it
        return shlex.join([*launcher, *words])

    def respell(self, text: str) -> str:
        """Rewrite the examples in a command's help."""
        for name in COMMANDS:
            text = text.replace(f"pointsparse {name}", self.command(name))
        return text
