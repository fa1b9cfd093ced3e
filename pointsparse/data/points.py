"""Reading scans."""

import os
from pathlib import Path

import numpy as np

from pointsparse.errors import InputError
from pointsparse.files import list_files
from pointsparse.kernels import Array

MAX_POINTS = 5_000_000
SUFFIXES = (".bin",)


def read_points(path: str | os.PathLike[str]) -> Array:
    """float32 `[N, 4]`: x, y, z and intensity as stored, non-finite points included."""
    columns = check_scan(Path(path))
    return np.ascontiguousarray(np.fromfile(path, "<f4").reshape(-1, columns)[:, :4], np.float32)


def check_scan(path: Path) -> int:
    """Check all that can be checked without reading a scan, and return its number of columns."""
    if not path.is_file():
        raise InputError(f"{path}: no such scan file; check the path")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: not a .bin scan; save it as float32 rows of x, y, z, intensity")
    columns = 5 if path.name.lower().endswith(".pcd.bin") else 4  # nuScenes adds the ring
    points, spare = divmod(path.stat().st_size, 4 * columns)
    if spare:
        raise InputError(
            f"{path}: its size is not a whole number of points of {columns} float32 values; "
            "it is cut short or has other columns, so copy or convert it again"
        )
    if points > MAX_POINTS:
        raise InputError(f"{path}: {points:,} points, over the limit of {MAX_POINTS:,}; split it")
    return columns


def list_scans(folder: Path) -> list[Path]:
    return list_files(folder, *SUFFIXES)


def find_scans(path: Path) -> list[Path]:
    """The scan at `path`, or those in it. Their stems differ, so they can name what is written."""
    if not path.is_dir():
        check_scan(path)
    scans: dict[str, Path] = {}
    for scan in list_scans(path) if path.is_dir() else [path]:
        if (other := scans.setdefault(scan.stem, scan)) != scan:
            raise InputError(f"{other} and {scan} would write the same files; rename one")
    if not scans:
        raise InputError(f"input={path} holds no .bin scans; name the folder that does")
    return list(scans.values())
