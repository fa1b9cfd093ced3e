"""The processes of one data-parallel job, which talk through MPI."""

import functools
import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from pointsparse import kernels
from pointsparse.errors import InputError
from pointsparse.kernels import Array

T = TypeVar("T")

# Where MPICH and Intel MPI, Open MPI, and Slurm's srun put the size of the job that they start.
SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
LOCAL_RANK_VARIABLES = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
SPIN_SECONDS, NAP_SECONDS = 2e-4, 1e-5
INSTALL_MPI = "install pointsparse's extra mpi, or mpi4py beside a cluster's own MPI"


class Ranks:
    """A process on its own. Each method that communicates must be called by every rank."""

    rank, size, local_rank = 0, 1, 0
    core_sharers = 1  # ranks that may run on this one's cores, itself included

    @property
    def leads(self) -> bool:
        """Whether this is the rank that prints and writes."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of `items`. It may be empty."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every rank's `value`, in the order of the ranks."""
        return [value]

    def join(self, share: Sequence[T]) -> list[T]:
        """The inverse of `share`."""
        shares = self.gather(share)
        return [shares[i % self.size][i // self.size] for i in range(sum(map(len, shares)))]

    def sum(self, array: Array) -> Array:
        """Over the ranks, on the device of `array`."""
        return array

    def use_nccl(self) -> None:
        """From now on, sum a GPU's arrays without passing them through the host."""

    def abort(self, status: int) -> None:
        """End every other rank too, which would otherwise wait for this one for ever."""


class _MpiRanks(Ranks):
    def __init__(self, mpi: Any) -> None:
        self._world, self._nccl = mpi.COMM_WORLD, None
        self.rank, self.size = self._world.rank, self._world.size
        machine = self._world.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank = machine.rank
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        self.core_sharers = sum(bool(cores & theirs) for theirs in machine.allgather(cores))
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            self.abort(1)

        sys.excepthook = report_and_abort

    def gather(self, value: T) -> list[T]:
        return list(self._world.allgather(value))

    def sum(self, array: Array) -> Array:
        if self._nccl is not None and kernels.device_of(array) != "cpu":
            return self._nccl.sum(array)
        mine = kernels.contiguous(kernels.move(array, "cpu"))
        total = np.empty_like(mine)
        exchange, impatient = self._world.Iallreduce(mine, total), time.monotonic() + SPIN_SECONDS
        while not exchange.Test():  # MPI's own wait would spin on the core that the loader needs
            if time.monotonic() > impatient:
                time.sleep(NAP_SECONDS)
        return kernels.beside(total, array)

    def use_nccl(self) -> None:
        nccl = importlib.import_module("pointsparse.kernels.cuda.nccl")
        self._nccl = nccl.Ring(self.rank, self.size, self._world.bcast)

    def abort(self, status: int) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        self._world.Abort(status)


ALONE = Ranks()


def launched_size() -> int:
    """How many ranks the launcher that started this process has; 1 if none did."""
    return next((int(os.environ[name]) for name in SIZE_VARIABLES if name in os.environ), 1)


def local_rank() -> int:
    """This process's number on its machine, as its launcher says. This starts no MPI."""
    return next((int(os.environ[name]) for name in LOCAL_RANK_VARIABLES if name in os.environ), 0)


@functools.cache
def world() -> Ranks:
    """The job that a launcher made this process part of."""
    if (size := launched_size()) == 1:
        return ALONE
    try:
        mpi = importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError):
        raise InputError(
            f"started as one of {size} ranks, but MPI is missing; {INSTALL_MPI}"
        ) from None
    if mpi.COMM_WORLD.size != size:
        raise InputError(
            f"started as one of {size} ranks, but MPI sees {mpi.COMM_WORLD.size}. Use the mpiexec "
            f"of the MPI that mpi4py loads ({mpi.get_vendor()[0]}), or give srun --mpi=pmi2"
        )
    return _MpiRanks(mpi)


def joined() -> Ranks:
    """`world`, if anything has asked for it. This starts no MPI."""
    return world() if world.cache_info().currsize else ALONE
