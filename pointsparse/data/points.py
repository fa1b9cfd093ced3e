"""Reading scans."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from pointsparse.data.formats import las, npy, pcd, ply, raw
from pointsparse.data.formats.checks import MAX_POINTS as MAX_POINTS
from pointsparse.data.formats.checks import decoding
from pointsparse.data.formats.fields import IntensityField
from pointsparse.errors import InputError, require
from pointsparse.files import list_files
from pointsparse.kernels import Array

WITH_HEADER = {".npy": npy, ".pcd": pcd, ".ply": ply, ".las": las, ".laz": las}
SUFFIXES = (".bin", *WITH_HEADER)
FLOAT32_REACH = 10_000  # metres; there its steps are 1 mm, and at a UTM northing 0.5 m


def read_points(
    path: str | os.PathLike[str],
    columns: int | None = None,
    intensity_field: IntensityField = None,
    dtype: DTypeLike = np.float32,
) -> Array:
    """`[N, 4]`: x, y, z and intensity (0 if there is none) as stored, invalid points included.

    `columns` is the number of float32 values for each point of a `.bin`. `intensity_field` is the
    name of a field or, for `.bin` and `.npy`, the number of a column, where x is 0.
    """
    require(np.dtype(dtype) in (np.float32, np.float64), "dtype", dtype, "float32 or float64")
    points = read_stored(path, columns, intensity_field)
    return to_float32(str(path), points) if np.dtype(dtype) == np.float32 else points.astype(dtype)


def read_stored(
    path: str | os.PathLike[str], columns: int | None = None, intensity_field: IntensityField = None
) -> Array:
    """As `read_points`, but float64 if the file stores doubles or scaled integers."""
    path = Path(path)
    suffix = _suffix(path)
    with decoding(path):
        if suffix == ".bin":
            return raw.read(path, raw.column_count(path, columns), intensity_field)
        points: Array = WITH_HEADER[suffix].read(path, intensity_field)
        return points


def to_float32(where: str, points: Array) -> Array:
    """Refuses map coordinates, which float32 would round to a coarse grid."""
    if points.dtype == np.float32:
        return points
    xyz = points[:, :3]
    if (np.abs(xyz) > FLOAT32_REACH / 2).any():
        xyz = xyz[np.isfinite(xyz).all(axis=1) & xyz.any(axis=1)]
        with np.errstate(over="ignore"):
            far = len(xyz) and np.median(np.linalg.norm(xyz, axis=1)) > FLOAT32_REACH
        if far:
            origin = ",".join(f"{value:.0f}" for value in np.median(xyz, axis=0).round() + 0)
            raise InputError(
                f"{where}: its points are over 10 km from the origin, too far for float32; set "
                f"dataset.origin=[{origin}] or nearer the sensor, or read with dtype=np.float64"
            )
    with np.errstate(over="ignore", invalid="ignore"):
        return points.astype(np.float32)


def check_scan(path: Path, columns: int | None = None) -> None:
    """Check all that can be checked without reading the points."""
    suffix = _suffix(path)
    with decoding(path):
        if suffix == ".bin":
            raw.check(path, raw.column_count(path, columns))
        else:
            WITH_HEADER[suffix].check(path)


def list_scans(folder: Path) -> list[Path]:
    return list_files(folder, *SUFFIXES)


def find_scans(path: Path) -> list[Path]:
    """The scan at `path`, or those in it. Their stems differ, so they can name what is written."""
    if not path.is_dir():
        _suffix(path)
    scans: dict[str, Path] = {}
    for scan in list_scans(path) if path.is_dir() else [path]:
        if (other := scans.setdefault(scan.stem, scan)) != scan:
            raise InputError(f"{other} and {scan} would write the same files; rename one")
    if not scans:
        raise InputError(
            f"input={path} holds no scans ({', '.join(SUFFIXES)}); name the folder that does"
        )
    return list(scans.values())


def _suffix(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such scan file; check the path")
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: not a scan; convert it to one of {', '.join(SUFFIXES)}")
    return path.suffix.lower()
