"""Text files of whitespace-separated columns."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from pointsparse.errors import InputError


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def read_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each line that is not blank: `"file, line N"` for messages, and its columns."""
    name = str(path)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if columns := line.split():
            yield f"{name}, line {number}", columns


def parse_numbers(where: str, columns: Sequence[str]) -> list[float]:
    values = []
    for column in columns:
        try:
            value = float(column)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"{where}: {column[:40]!r} is not a finite number; "
                "write numbers like -1.25, with spaces between them"
            )
        values.append(value)
    return values
