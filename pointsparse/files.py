"""Listing and writing files."""

import json
import os
from pathlib import Path
from typing import Any

from pointsparse.errors import InputError


def list_files(folder: Path, *suffixes: str) -> list[Path]:
    """By name, with suffixes in any case. Hidden ones, such as macOS's `._*`, are left out."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() in suffixes and not path.is_dir())


def write_atomically(path: Path, content: bytes) -> None:
    """A crash leaves either the old file or the new one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, (json.dumps(value, indent=1, allow_nan=False) + "\n").encode())
