"""The convolution in float32 and float64. A block is 16 x 16 threads, each with 4 rows of sums."""

from collections.abc import Callable

import numba
import numpy as np
from numba import types

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cuda.intrinsics import cuda, inlined, like
from pointsparse.kernels.cuda.launch import THREADS, WARP, Int32s, Kernel, Reals, Words
from pointsparse.kernels.cuda.tiles import Tile, gradient_task, group_reads, source_row, tile_mask

SIDE, THREAD_ROWS = 16, 4
ROWS = SIDE * THREAD_ROWS
PITCH = ROWS + 4  # spreads a transposing store over the banks, and keeps rows aligned


def _make_multiply(thread_columns: int, depth: int) -> Callable[[Array, Array, Array], None]:
    """`sums += a.T @ b`, from shared `a [depth, PITCH]` and `b [depth, columns]`."""

    @inlined
    def multiply(a: Array, b: Array, sums: Array) -> None:
        down, across = divmod(types.int64(cuda.threadIdx.x), SIDE)
        for d in range(depth):
            for i in range(THREAD_ROWS):
                for j in range(thread_columns):
                    factor = b[(d * SIDE + across) * thread_columns + j]
                    sums[i * thread_columns + j] += a[d * PITCH + down * THREAD_ROWS + i] * factor

    return multiply


def _forward(real: str, thread_columns: int) -> Tile:
    width, depth, element = SIDE * thread_columns, 16, numba.from_dtype(np.dtype(real))
    a_size, b_size, sum_count = depth * PITCH, depth * width, THREAD_ROWS * thread_columns
    multiply = _make_multiply(thread_columns, depth)

    def forward(
        x: Reals,
        weights: Reals,
        bias: Reals,
        table: Int32s,
        masks: Words,
        offsets: int,
        outputs: int,
        channels: int,
        columns: int,
        relu: int,
        y: Reals,
    ) -> None:
        a = cuda.shared.array(a_size, element, alignment=16)
        b = cuda.shared.array(b_size, element, alignment=16)
        sums, zero = cuda.local.array(sum_count, element), like(x, 0)
        for i in range(sum_count):
            sums[i] = zero
        me, top, left = (
            types.int64(cuda.threadIdx.x),
            cuda.blockIdx.x * ROWS,
            cuda.blockIdx.y * width,
        )
        for first_offset in range(0, offsets, WARP):
            mask = tile_mask(masks, first_offset, top, ROWS, outputs)
            while mask:
                offset = first_offset + cuda.ffs(mask) - 1
                mask = types.uint32(mask & types.uint32(mask - 1))
                for start in range(0, channels, depth):
                    cuda.syncthreads()
                    for turn in range(ROWS * depth // THREADS):
                        row, d = divmod(turn * THREADS + me, depth)
                        source = source_row(table, offset, top + row, outputs)
                        present = source >= 0 and start + d < channels
                        a[d * PITCH + row] = x[source * channels + start + d] if present else zero
                    for turn in range(b_size // THREADS):
                        d, column = divmod(turn * THREADS + me, width)
                        at = (offset * channels + start + d) * columns + left + column
                        present = start + d < channels and left + column < columns
                        b[turn * THREADS + me] = weights[at] if present else zero
                    cuda.syncthreads()
                    multiply(a, b, sums)
        for i in range(THREAD_ROWS):
            for j in range(thread_columns):
                row = top + me // SIDE * THREAD_ROWS + i
                column = left + me % SIDE * thread_columns + j
                if row < outputs and column < columns:
                    value = sums[i * thread_columns + j] + bias[column]
                    y[row * columns + column] = zero if relu and value <= zero else value

    return Tile(Kernel(forward, f"_{ROWS}x{width}", reals=[real]), ROWS, width)


def _gradient(real: str) -> Tile:
    element, a_size, b_size = numba.from_dtype(np.dtype(real)), WARP * PITCH, WARP * ROWS
    multiply, sum_count = _make_multiply(THREAD_ROWS, WARP), THREAD_ROWS**2

    def weight_gradient(
        x: Reals,
        gradient: Reals,
        table: Int32s,
        masks: Words,
        offsets: int,
        outputs: int,
        channels: int,
        columns: int,
        segments: int,
        partial: Reals,
    ) -> None:
        a = cuda.shared.array(a_size, element, alignment=16)
        b = cuda.shared.array(b_size, element, alignment=16)
        sums, zero = cuda.local.array(sum_count, element), like(x, 0)
        for i in range(sum_count):
            sums[i] = zero
        me, upper, left = (
            types.int64(cuda.threadIdx.x),
            cuda.blockIdx.y * ROWS,
            cuda.blockIdx.z * ROWS,
        )
        offset, first, stop = gradient_task(offsets, outputs, segments)
        for top in range(first, stop, WARP):
            if not group_reads(masks, offset, top, outputs):
                continue
            cuda.syncthreads()
            for turn in range(b_size // THREADS):
                d, c = divmod(turn * THREADS + me, ROWS)
                source = source_row(table, offset, top + d, outputs)
                in_x, in_y = (
                    source >= 0 and upper + c < channels,
                    source >= 0 and left + c < columns,
                )
                a[d * PITCH + c] = x[source * channels + upper + c] if in_x else zero
                b[d * ROWS + c] = gradient[(top + d) * columns + left + c] if in_y else zero
            cuda.syncthreads()
            multiply(a, b, sums)
        for i in range(THREAD_ROWS):
            for j in range(THREAD_ROWS):
                row, column = (
                    upper + me // SIDE * THREAD_ROWS + i,
                    left + me % SIDE * THREAD_ROWS + j,
                )
                if row < channels and column < columns:
                    at = (cuda.blockIdx.x * channels + row) * columns + column
                    partial[at] = sums[i * THREAD_ROWS + j]

    return Tile(Kernel(weight_gradient, reals=[real]), ROWS, ROWS)


FORWARD = {
    "float32": [_forward("float32", 1), _forward("float32", 4)],  # narrowest first
    "float64": [_forward("float64", 2)],
}
GRADIENT = {real: _gradient(real) for real in FORWARD}
