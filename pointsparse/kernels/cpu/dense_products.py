"""Products between compressed rows and dense matrices.

Each entry reads one row of a dense matrix at a random place. That wait sets the speed, so the
kernels ask for the rows of later entries ahead of time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils

from pointsparse.kernels.arrays import Array, Rows
from pointsparse.kernels.cpu.jit import claim, get_num_threads, intrinsic, parallel, serial
from pointsparse.kernels.cpu.memory import CACHE_LINE, empty
from pointsparse.kernels.cpu.vectors import I32, I64, VectorCode

AHEAD = 16  # entries
STRIP_BYTES = (256, 64, 16)  # a row is covered by the widest strips that fit, then by elements
NEAR_BYTES = 1 << 19  # a vector that fits in the L2 cache needs no prefetching
LONG_ROW = 1024  # past this, a row of a matrix-vector product is added up in float64
TASKS_PER_THREAD = 8
TILE = 16


def sparse_times_dense(rows: Rows, values: Array, dense: Array) -> Array:
    """`[M, K]` sparse times `[K, N]` dense, of one float type."""
    result = empty((len(rows.pointers) - 1, dense.shape[1]), values.dtype)
    dense, team = np.ascontiguousarray(dense), (get_num_threads(), np.zeros(1, np.int64))
    if dense.shape[1] == 1:
        columns = rows.columns.view(f"u{rows.columns.itemsize}")  # never tested for a minus sign
        ahead = 2 * AHEAD if dense.nbytes > NEAR_BYTES else None
        _times_vector(rows.pointers, columns, values, dense.ravel(), ahead, result.ravel(), *team)
    else:
        _times_matrix(*rows, values, dense, result, *team)
    return result


def sampled_products(rows: Rows, left: Array, right: Array) -> Array:
    """`left[i] @ right[j]` for each entry `(i, j)`, from `[M, K]` and `[N, K]` of one type."""
    result = empty(rows.columns.shape, left.dtype)
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    _sample(*rows, left, right, result, get_num_threads(), np.zeros(1, np.int64))
    return result


def transpose_matrices(matrices: Array) -> Array:
    """`[B, M, N]` to C-order `[B, N, M]`, tile by tile."""
    result = empty(matrices.mT.shape, matrices.dtype)
    _transpose(np.ascontiguousarray(matrices), result)
    return result


@serial
def _claim_rows(pointers: Array, threads: int, next_task: Array) -> tuple[np.uint64, np.uint64]:
    """The next run of rows that no thread has taken. It starts past the end if none is left."""
    task, tasks = claim(next_task), threads * TASKS_PER_THREAD
    return _first_row(pointers, task, tasks), _first_row(pointers, task + 1, tasks)


@serial
def _first_row(pointers: Array, task: int, tasks: int) -> np.uint64:
    """Cuts the rows into `tasks` of equal work. A row costs as much as four entries."""
    low, high = 0, len(pointers) - 1
    work = (pointers[high] + 4 * high) * task // tasks
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if pointers[middle] + 4 * middle < work else (low, middle)
    return np.uint64(low)


@parallel
def _times_vector(
    pointers: Array,
    columns: Array,
    values: Array,
    vector: Array,
    ahead: int | None,
    result: Array,
    threads: int,
    next_task: Array,
) -> None:
    for _ in prange(threads):
        first, end = _claim_rows(pointers, threads, next_task)
        while first < len(result):
            _dot_run(pointers, columns, values, vector, ahead, result, first, end)
            first, end = _claim_rows(pointers, threads, next_task)


@serial
def _dot_run(
    pointers: Array,
    columns: Array,
    values: Array,
    vector: Array,
    ahead: int | None,
    result: Array,
    first: np.uint64,
    end: np.uint64,
) -> None:
    one, entry = np.uint64(1), np.uint64(pointers[first])
    last = np.uint64(len(values)) - one
    for row in range(first, end):
        stop, total = np.uint64(pointers[row + one]), values.dtype.type(0)
        if stop - entry > np.uint64(LONG_ROW):
            wide = 0.0
            for i in range(entry, stop):
                if ahead is not None:
                    _prefetch(vector, columns[min(i + np.uint64(ahead), last)])
                wide += values[i] * vector[columns[i]]
            entry, total = stop, values.dtype.type(wide)
        while entry < stop:
            if ahead is not None:  # settled when compiling
                _prefetch(vector, columns[min(entry + np.uint64(ahead), last)])
            total += values[entry] * vector[columns[entry]]
            entry += one
        result[row] = total


@parallel
def _times_matrix(
    pointers: Array,
    columns: Array,
    values: Array,
    dense: Array,
    result: Array,
    threads: int,
    next_task: Array,
) -> None:
    for _ in prange(threads):
        first, end = _claim_rows(pointers, threads, next_task)
        while first < len(result):
            for row in range(np.int64(first), np.int64(end)):
                _combine_rows(columns, values, dense, result, row, pointers[row], pointers[row + 1])
            first, end = _claim_rows(pointers, threads, next_task)


@parallel
def _sample(
    pointers: Array,
    columns: Array,
    left: Array,
    right: Array,
    result: Array,
    threads: int,
    next_task: Array,
) -> None:
    for _ in prange(threads):
        first, end = _claim_rows(pointers, threads, next_task)
        while first < len(left):
            for row in range(np.int64(first), np.int64(end)):
                for entry in range(pointers[row], pointers[row + 1]):
                    result[entry] = _dot_rows(columns, left, right, row, entry)
            first, end = _claim_rows(pointers, threads, next_task)


@parallel
def _transpose(matrices: Array, result: Array) -> None:
    count, height, width = matrices.shape
    bands = -(-width // TILE)
    for task in prange(count * bands):
        matrix, band = divmod(np.int64(task), bands)
        left, right = np.uint64(band * TILE), np.uint64(min(width, band * TILE + TILE))
        for row in range(height):
            for column in range(left, right):
                result[matrix, column, row] = matrices[matrix, row, column]


@intrinsic
def _combine_rows(
    typing: Any, columns: Any, values: Any, dense: Any, result: Any, row: Any, start: Any, stop: Any
) -> Any:
    """`result[row] = values[start:stop] @ dense[columns[start:stop]]`, summed in registers."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        code = _RowCode(context, b, signature, args)
        columns, values, dense, result, row, start, stop = code.args

        def strip(vector: Any, offset: Any) -> None:
            total = cgutils.alloca_once_value(b, vector(None))
            with cgutils.for_range_slice(b, start, stop, I64(1)) as (entry, _):
                factor = code.gather(dense, columns, entry, offset, vector)
                spread = code.spread(b.load(b.gep(values.data, [entry])), vector.count)
                b.store(code.fma(spread, factor, b.load(total)), total)
            b.store(b.load(total), code.address(result, row, offset, vector), align=1)

        code.strips(dense, strip)
        return context.get_dummy_value()

    return types.void(columns, values, dense, result, *[types.int64] * 3), emit


@intrinsic
def _dot_rows(typing: Any, columns: Any, left: Any, right: Any, row: Any, entry: Any) -> Any:
    """`left[row] @ right[columns[entry]]`."""

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        code = _RowCode(context, b, signature, args)
        columns, left, right, row, entry = code.args
        total = cgutils.alloca_once_value(b, left.data.type.pointee(0))

        def strip(vector: Any, offset: Any) -> None:
            mine = b.load(code.address(left, row, offset, vector), align=1)
            products = b.fmul(mine, code.gather(right, columns, entry, offset, vector))
            b.store(b.fadd(b.load(total), code.total(products)), total)

        code.strips(right, strip)
        return b.load(total)

    return left.dtype(columns, left, right, types.int64, types.int64), emit


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        code = _RowCode(context, b, signature, args)
        code.prefetch(b.gep(code.args[0].data, [code.args[1]]))
        return context.get_dummy_value()

    return types.void(array, types.int64), emit


class _RowCode(VectorCode):
    """Writes LLVM code that walks dense rows in vectors."""

    def strips(self, matrix: Any, body: Callable[[Any, Any], None]) -> None:
        """Run `body(vector type, first column)` for strips that cover a row of `matrix`."""
        b, element = self.b, matrix.data.type.pointee
        itemsize = self.context.get_abi_sizeof(element)
        width, done = b.extract_value(matrix.shape, 1), I64(0)
        for lanes in (size // itemsize for size in (*STRIP_BYTES, itemsize)):
            end = b.and_(width, I64(-lanes))
            with cgutils.for_range_slice(b, done, end, I64(lanes)) as (offset, _):
                body(ir.VectorType(element, lanes), offset)
            done = end

    def address(self, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
        flat = self.b.add(self.b.mul(row, self.b.extract_value(matrix.shape, 1)), column)
        return self.b.bitcast(self.b.gep(matrix.data, [flat]), vector.as_pointer())

    def gather(self, matrix: Any, columns: Any, entry: Any, offset: Any, vector: Any) -> Any:
        """A strip of `matrix[columns[entry]]`, while that of a later entry is prefetched."""
        b = self.b
        later = b.add(entry, I64(AHEAD))
        later = b.select(b.icmp_signed("<", later, columns.nitems), later, entry)
        now, soon = (
            self.address(matrix, b.sext(b.load(b.gep(columns.data, [e])), I64), offset, vector)
            for e in (entry, later)
        )
        for line in range(0, self.context.get_abi_sizeof(vector), CACHE_LINE):
            self.prefetch(b.gep(b.bitcast(soon, cgutils.voidptr_t), [I64(line)]))
        return b.load(now, align=1)

    def total(self, lanes: Any) -> Any:
        while (half := lanes.type.count // 2) > 0:
            masks = (ir.VectorType(I32, half)([*range(n, n + half)]) for n in (0, half))
            lanes = self.b.fadd(*(self.b.shuffle_vector(lanes, lanes, mask) for mask in masks))
        return self.b.extract_element(lanes, I32(0))
