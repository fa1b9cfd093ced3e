"""The tensors in a file from `torch.save`, read without PyTorch.

Its pickle may name only the few things listed here, and each is replaced by one of ours that holds
data and does nothing.
"""

import io
import math
import pickle
import struct
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pointsparse.errors import InputError
from pointsparse.kernels import Array

MAX_BYTES = 2**30  # of the file, and of its unpacked contents
ZIP_MAGIC, LEGACY_MAGIC = b"PK\x03\x04", 0x1950A86A20F9469CFC6C
STORAGES = {
    **{"FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2"},
    **{"LongStorage": "<i8", "IntStorage": "<i4", "ByteStorage": "u1", "BoolStorage": "?"},
    "BFloat16Storage": "<u2",
}
# A training checkpoint holds these too, in the optimiser's state.
UNUSED = {
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    *("numpy.dtype", "numpy.ndarray", "_codecs.encode", "collections.defaultdict", "torch.Size"),
    *("builtins.dict", "__builtin__.dict"),
}
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, struct.error, EOFError, MemoryError),
    *(ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError),
)


@dataclass(frozen=True)
class StoredTensor:
    """A view of a storage. Nothing is copied until `read`, so check `shape` first."""

    storage: Array
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def read(self) -> Array:
        steps = [stride * self.storage.itemsize for stride in self.strides]
        view = np.lib.stride_tricks.as_strided(self.storage[self.offset :], self.shape, steps)
        if view.dtype == np.uint16:  # bfloat16 is the upper half of a float32
            return (view.astype(np.uint32) << 16).view(np.float32)
        with np.errstate(over="ignore"):
            return view.astype(np.float32)


def read_state(path: Path) -> dict[str, StoredTensor]:
    """The entries of a checkpoint's `model_state`, or of a bare state dict."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; name an OpenPCDet checkpoint, FILE.pth")
    _require_small(path, path.stat().st_size)
    content = io.BytesIO(path.read_bytes())
    try:
        zipped = content.getbuffer()[:4] == ZIP_MAGIC
        saved, storage = _read_zip(path, content) if zipped else _read_legacy(path, content)
        state = saved.get("model_state", saved)
        if not state or not all(isinstance(entry, _Tensor) for entry in state.values()):
            raise InputError(
                f"{path}: it has no model_state of tensors; use OpenPCDet's checkpoint"
            )
        return {name.removeprefix("module."): x.bind(storage) for name, x in state.items()}
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(
            f"{path}: cut short, or not a file from torch.save; copy it again"
        ) from None


class _Tensor:
    def __init__(self, storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> None:
        self.storage, self.view = storage, (offset, tuple(shape), tuple(strides))

    def bind(self, read: Callable[[str], bytes]) -> StoredTensor:
        (key, dtype), (offset, shape, strides) = self.storage, self.view
        storage = np.frombuffer(read(key), dtype)
        numbers = (offset, *shape, *strides)
        if dtype not in STORAGES.values() or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError
        last = offset + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        if math.prod(shape) and last >= len(storage):
            raise ValueError
        return StoredTensor(storage, offset, shape, strides)


class _Unused(dict[Any, Any]):
    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _Unpickler(pickle.Unpickler):
    def __init__(self, path: Path, file: io.BytesIO) -> None:
        super().__init__(file)
        self.path = path
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        """Each result is made afresh, since a pickle can set attributes on what it is given."""
        if module == "torch" and name in STORAGES:
            return STORAGES[name]
        builders: Mapping[str, Callable[..., Any]] = {
            "collections.OrderedDict": lambda *items: OrderedDict(*items),
            "torch._utils._rebuild_tensor_v2": lambda *arguments: _Tensor(*arguments),
            "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
            **dict.fromkeys(UNUSED, lambda *_: _Unused()),
        }
        if (full_name := f"{module}.{name}") not in builders:
            raise InputError(
                f"{self.path}: it asks to run {full_name[:80]!r}, and no code is run from a file. "
                "If you trust it, save only its tensors: torch.save({'model_state': state}, FILE)"
            )
        return builders[full_name]

    def persistent_load(self, description: Any) -> tuple[str, str]:
        _, dtype, key, *_ = description
        self.dtypes[key] = dtype
        return key, dtype


def _read_zip(path: Path, content: io.BytesIO) -> tuple[Any, Callable[[str], bytes]]:
    with zipfile.ZipFile(content) as archive:
        _require_small(path, sum(member.file_size for member in archive.infolist()))
        members = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    if members.get("byteorder", b"little") != b"little":
        raise InputError(f"{path}: it was saved on a big-endian machine; save it again on another")
    saved = _Unpickler(path, io.BytesIO(members["data.pkl"])).load()
    return saved, lambda key: members[f"data/{key}"]


def _read_legacy(path: Path, content: io.BytesIO) -> tuple[Any, Callable[[str], bytes]]:
    """Five pickles, then each storage after its length. PyTorch wrote this before version 1.6."""
    readers = [_Unpickler(path, content) for _ in range(5)]
    if readers[0].load() != LEGACY_MAGIC:
        raise ValueError
    _version, _machine, saved, keys = (reader.load() for reader in readers[1:])
    storages = {}
    for key in keys:
        (length,) = struct.unpack("<Q", content.read(8))
        storages[key] = content.read(size := length * np.dtype(readers[3].dtypes[key]).itemsize)
        if len(storages[key]) < size:
            raise EOFError
    return saved, storages.__getitem__


def _require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path}: it holds over {MAX_BYTES >> 30} GiB; save its model_state alone")
