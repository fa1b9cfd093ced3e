"""The array type that kernels take and return."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
