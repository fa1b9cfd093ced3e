"""`.npy`: a table of numbers, or records with fields x, y and z."""

from pathlib import Path

import numpy as np

from pointsparse.data.formats.checks import check_length, check_size
from pointsparse.data.formats.fields import IntensityField, from_columns, from_records
from pointsparse.errors import InputError
from pointsparse.kernels import Array


def check(path: Path) -> None:
    with path.open("rb") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
        body = file.tell()
    if dtype.names and not dtype.hasobject and len(shape) == 1:
        point_bytes = dtype.itemsize
    elif dtype.kind in "fiu" and len(shape) == 2 and shape[1] >= 3:
        point_bytes = shape[1] * dtype.itemsize
    else:
        raise InputError(
            f"{path}: holds {dtype} of shape {list(shape)}; "
            "save numbers of shape [N, 3 or more]: x, y, z, intensity"
        )
    check_size(path, shape[0], point_bytes)
    check_length(path, body + shape[0] * point_bytes)


def read(path: Path, intensity: IntensityField) -> Array:
    check(path)
    values = np.load(path, allow_pickle=False)
    return (from_records if values.dtype.names else from_columns)(path, values, intensity)
