"""NCCL's calls, carried by MPI."""

import ctypes

import numpy as np

available = True
NCCL_SUM, NCCL_FLOAT32, NCCL_FLOAT64 = "sum", ctypes.c_float, ctypes.c_double
calls = []


class NcclError(RuntimeError):
    pass


def get_unique_id():
    return b"made by rank 0"


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        from mpi4py import MPI

        self.world = MPI.COMM_WORLD
        assert (ndev, commId, rank) == (self.world.size, get_unique_id(), self.world.rank)

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        assert op == NCCL_SUM
        calls.append(count)
        views = (
            np.ctypeslib.as_array((datatype * count).from_address(p)) for p in (sendbuf, recvbuf)
        )
        self.world.Allreduce(*views)
