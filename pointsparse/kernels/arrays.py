"""The types that kernels take and return."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Rows(NamedTuple):
    """A compressed matrix pattern: row r holds `columns[pointers[r]:pointers[r + 1]]`, ascending.

    `pointers` is int64. `columns` is `column_dtype` of the matrix's width.
    """

    pointers: Array
    columns: Array


def column_dtype(width: int) -> type[np.signedinteger]:
    return np.int32 if width <= 2**31 else np.int64
