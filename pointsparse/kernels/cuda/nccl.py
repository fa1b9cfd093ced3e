"""Sums over the GPUs of several processes, by NCCL."""

from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import nccl

from pointsparse.errors import InputError
from pointsparse.kernels.arrays import Array


class Ring:
    """`broadcast` gives every rank the value that rank 0 passes to it."""

    def __init__(self, rank: int, size: int, broadcast: Callable[[Any], Any]) -> None:
        if not nccl.available:
            raise InputError("nccl=true needs the package nvidia-nccl-cu13 (or -cu12); install it")
        name = broadcast(nccl.get_unique_id() if rank == 0 else None)
        try:
            self._communicator = nccl.NcclCommunicator(size, name, rank)
        except nccl.NcclError as error:
            raise InputError(f"nccl=true: {error}; give each rank its own GPU") from None

    def sum(self, array: Array) -> Array:
        mine = cupy.ascontiguousarray(array)
        total = cupy.empty_like(mine)
        kind = {"float32": nccl.NCCL_FLOAT32, "float64": nccl.NCCL_FLOAT64}[mine.dtype.name]
        stream = cupy.cuda.get_current_stream().ptr
        self._communicator.allReduce(
            mine.data.ptr, total.data.ptr, mine.size, kind, nccl.NCCL_SUM, stream
        )
        result: Array = total
        return result
