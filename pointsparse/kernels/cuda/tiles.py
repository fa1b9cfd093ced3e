"""What the convolution's plain and tensor-core kernels share."""

from typing import Any, NamedTuple

from numba import types

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cuda.intrinsics import cuda, inlined
from pointsparse.kernels.cuda.launch import WARP, Kernel


class Tile(NamedTuple):
    """A kernel, and the part of its result that one block computes."""

    kernel: Kernel
    rows: int
    columns: int


@inlined
def tile_mask(masks: Array, first_offset: int, top: int, rows: int, outputs: int) -> Any:
    """Which of the 32 offsets from `first_offset` any of `rows` rows from `top` reads."""
    groups, mask = (outputs + WARP - 1) // WARP, types.uint32(0)
    for group in range(top // WARP, min((top + rows) // WARP, groups)):
        mask = types.uint32(mask | masks[first_offset // WARP * groups + group])
    return mask


@inlined
def source_row(table: Array, offset: int, row: int, outputs: int) -> Any:
    return table[offset * outputs + row] if row < outputs else types.int32(-1)


@inlined
def gradient_task(offsets: int, outputs: int, segments: int) -> tuple[int, int, int]:
    """This block's offset, and the first and the end of its rows."""
    segment, offset = divmod(types.int64(cuda.blockIdx.x), offsets)
    groups = (outputs + WARP - 1) // WARP
    return offset, segment * groups // segments * WARP, (segment + 1) * groups // segments * WARP


@inlined
def group_reads(masks: Array, offset: int, top: int, outputs: int) -> Any:
    """Whether any of the 32 rows from `top` reads `offset`."""
    groups = (outputs + WARP - 1) // WARP
    return (masks[offset // WARP * groups + top // WARP] >> (offset % WARP)) & 1
