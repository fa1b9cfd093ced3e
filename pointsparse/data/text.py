"""Text files of whitespace-separated columns."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from pointsparse.errors import InputError

MAX_BYTES, MAX_COLUMNS = 2**26, 1000


def read_text(path: Path, most_bytes: int = MAX_BYTES) -> str:
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path}: over the limit of {most_bytes >> 20} MiB; check the path")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; check the path") from None


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank: `"file, line N"` for messages, and its text, stripped."""
    name = str(path)
    for number, line in enumerate(io.StringIO(read_text(path)), 1):
        if text := line.strip():
            yield f"{name}, line {number}", text


def read_rows(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Likewise, with each line's columns. Those past `MAX_COLUMNS` stay joined."""
    return ((where, text.split(maxsplit=MAX_COLUMNS)) for where, text in read_lines(path))


def parse_numbers(where: str, columns: Sequence[str]) -> list[float]:
    values = []
    for column in columns:
        try:
            value = float(column.replace("_", "?"))  # Python would read 1_5 as 15
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(
                f"{where}: {column[:40]!r} is not a finite number; "
                "write numbers like -1.25, with spaces between them"
            )
        values.append(value)
    return values
