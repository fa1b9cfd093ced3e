"""Picking x, y, z and intensity from what a file stores."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from pointsparse.errors import InputError
from pointsparse.kernels import Array

INTENSITY_NAMES = ("intensity", "scalar_intensity", "reflectance", "reflectivity", "i", "remission")

IntensityField = str | int | None


def from_fields(where: Path | str, fields: Mapping[str, Array], intensity: IntensityField) -> Array:
    return stack([fields[name] for name in choose_fields(where, fields, intensity)])


def from_records(where: Path | str, records: Array, intensity: IntensityField) -> Array:
    names = records.dtype.names or ()
    numeric = [n for n in names if records.dtype[n].kind in "fiu"]
    return from_fields(where, {name: records[name].ravel() for name in numeric}, intensity)


def from_columns(path: Path, table: Array, intensity: IntensityField) -> Array:
    width = table.shape[1]
    if intensity is None:
        return stack(list(table.T[:4]))
    column = int(intensity) if str(intensity).isdecimal() else -1
    if not 3 <= column < width:
        choice = f"a column number from 3 to {width - 1} (x is 0), or " if width > 3 else ""
        raise InputError(
            f"{path}: its {width} columns have no names, and {intensity!r} is not one after z; "
            f"set dataset.intensity_field to {choice}null"
        )
    return stack([*table.T[:3], table[:, column]])


def choose_fields(where: Path | str, names: Iterable[str], intensity: IntensityField) -> list[str]:
    """The file's spelling of x, y, z and, if it has one, the intensity."""
    spelling = {name.lower(): name for name in names}
    present = ", ".join(spelling.values())[:500] or "none"
    if not spelling.keys() >= set("xyz"):
        raise InputError(f"{where}: its fields are {present}; export it with fields x, y and z")
    if intensity is not None and str(intensity).lower() not in spelling:
        raise InputError(
            f"{where}: no field {intensity!r}; set dataset.intensity_field to one of {present}"
        )
    wanted = INTENSITY_NAMES if intensity is None else [str(intensity).lower()]
    return [spelling[name] for name in (*"xyz", *wanted) if name in spelling][:4]


def stack(columns: list[Array]) -> Array:
    """`[N, 4]` from three or four columns: float64 if the coordinates are, else float32."""
    doubles = any(column.dtype.kind == "f" and column.itemsize > 4 for column in columns[:3])
    points = np.zeros((len(columns[0]), 4), np.float64 if doubles else np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # invalid points are passed on
        for index, column in enumerate(columns):
            points[:, index] = column
    return points
