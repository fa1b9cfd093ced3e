"""The text in PCD and PLY files: the header, and the rows of an ascii body."""

import logging
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointsparse.data.formats.checks import COPY_AGAIN, check_size, damaged
from pointsparse.errors import InputError
from pointsparse.kernels import Array

MAX_LINE_BYTES = 2**16
MAX_HEADER_LINES = 2000


def read_header(path: Path, file: BinaryIO, last: str) -> list[list[str]]:
    """The words of each line, up to the one that starts with `last`. `file` is left at the body."""
    header = []
    for line in islice(_lines(file), MAX_HEADER_LINES):
        if words := line.decode("utf-8-sig", "replace").replace("\0", " ").split():
            header.append(words)
            if words[0].lower() == last.lower() and line.endswith(b"\n"):
                return header
    raise InputError(
        f"{path}: no line `{last}` ends its header, so it is empty, cut short, of another format, "
        f"or not UTF-8 with LF or CRLF line breaks; {COPY_AGAIN}"
    )


def read_rows(path: Path, file: BinaryIO, count: int, width: int, skip: int = 0) -> Array:
    """float64 `[count, width]` from the lines that are not blank, after the first `skip`."""
    check_size(path, count, 8 * width)
    body = file.tell()
    file.seek(0)
    number, line = file.read(body).count(b"\n"), b""

    def filled_lines() -> Iterator[bytes]:
        nonlocal number, line
        for line in _lines(file):
            number += 1
            if not line.isspace():
                yield line

    def checked_rows() -> Iterator[bytes]:
        found = 0
        for row in islice(filled_lines(), skip, skip + count):
            if (values := len(row.split())) != width:
                raise InputError(
                    f"{path}, line {number}: {values} values where the header lists {width}; "
                    f"separate them with spaces or, if it is cut short, {COPY_AGAIN}"
                )
            found += 1
            yield row
        if found < count:
            raise damaged(path, f"it has {found:,} of the {count:,} points in its header")
        if not line[-1:].isspace():
            logging.getLogger("pointsparse").warning(
                f"Warning: {path}, line {number}: no line break ends it, so its last number may be "
                f"cut short; add one if the file is whole, or {COPY_AGAIN}."
            )

    if count == 0:
        return np.zeros((0, width))
    try:
        return np.loadtxt(checked_rows(), ndmin=2, comments=None)
    except InputError:
        raise
    except ValueError:
        text = line.decode(errors="replace").strip()[:80]
        raise InputError(
            f"{path}, line {number}: {text!r} is not all numbers; "
            "write numbers like -1.25, with spaces between them"
        ) from None


def check_no_more_rows(path: Path, file: BinaryIO, count: int) -> None:
    if file.read(MAX_LINE_BYTES).strip(b"\0 \t\r\n"):
        raise InputError(
            f"{path}: more rows than the {count:,} points in its header; correct the header"
        )


def as_declared(values: Array, double: bool) -> Array:
    with np.errstate(over="ignore"):
        return values if double else values.astype(np.float32)


def _lines(file: BinaryIO) -> Iterator[bytes]:
    """Bounded, as a file of another format may have no line break at all."""
    return iter(partial(file.readline, MAX_LINE_BYTES), b"")
