"""Users' own backbones, heads and datasets. No file that we read can load one."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pointsparse.errors import InputError, require

T = TypeVar("T", bound=Callable[..., Any])

REGISTERED: dict[str, dict[str, Callable[..., Any]]] = {"backbone": {}, "head": {}, "dataset": {}}
BUILT_IN = {
    "backbone": ("second", "halving", "none"),
    "head": ("anchor", "site"),
    "dataset": ("simulated", "kitti", "folder"),
}


def register(role: str, kind: str) -> Callable[[T], T]:
    """A class decorator that offers a `"backbone"`, `"head"` or `"dataset"` as `kind`."""
    require(role in REGISTERED, "a plugin's role", role, " or ".join(REGISTERED))
    free = isinstance(kind, str) and kind.isidentifier() and kind not in BUILT_IN[role]
    require(free, f"a {role}'s kind", kind, f"one word, other than {', '.join(BUILT_IN[role])}")

    def add(part: T) -> T:
        REGISTERED[role][kind] = part
        return part

    return add


def import_plugin(name: str) -> None:
    """Import a `.py` file, or a module that is installed or lies in the working folder."""
    path = Path(name).expanduser() if name.endswith(".py") else None
    if (folder := str((path.parent if path else Path()).absolute())) not in sys.path:
        sys.path.append(folder)  # last, so that nothing there hides a library
    module = path.stem if path else name
    importlib.invalidate_caches()
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        spec = None
    if spec is None or (path and not path.is_file()):
        raise InputError(f"plugins={name}: no such module or .py file; check its name or path")
    if path and Path(spec.origin or "").resolve() != path.resolve():
        raise InputError(f"plugins={name}: another module is called {module}; rename the file")
    importlib.import_module(module)
