"""Open3D is optional and needs system libraries, so it is imported only to draw."""

import importlib
import warnings
from typing import Any

from pointsparse.errors import InputError

INSTALL_LIBRARIES = "sudo apt-get install libegl1 libgl1 libgl1-mesa-dri libusb-1.0-0"


def import_open3d() -> Any:
    # Numba finds the TBB that Open3D brings, rejects it as too old, and uses another thread pool.
    warnings.filterwarnings("ignore", "The TBB threading layer")
    try:
        return importlib.import_module("open3d")
    except ModuleNotFoundError as error:
        raise InputError(
            f"drawing needs Open3D ({error}). In the checkout, run: uv sync --extra viz, "
            "or: pip install '.[viz]'"
        ) from None
    except (ImportError, OSError) as error:
        raise InputError(
            f"Open3D lacks a system library ({error}), which also keeps TensorBoard from "
            f"starting. On Debian or Ubuntu, run: {INSTALL_LIBRARIES}"
        ) from None
