"""`y[o] += x[i] @ w[k]` over a kernel map, and its weight gradient.

Output rows are cut into blocks that one thread owns. Within a block the pairs `(i, o)` are grouped
by offset `k`, and go through a register tile of `ROWS` rows by one *strip* of output channels.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils, codegen, config

from pointsparse.errors import require
from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.jit import claim, get_num_threads, intrinsic, parallel, serial
from pointsparse.kernels.cpu.memory import CACHE_LINE, empty, zeros
from pointsparse.kernels.cpu.vectors import I64, VectorCode

ROWS = 6  # with two vectors a row, 12 of AVX2's 16 registers accumulate
BLOCK = 256  # output rows that one thread owns; their sums stay in the L2 cache
CHUNK = 48  # pairs that the weight gradient keeps in cache while it visits every tile
PANEL_BYTES = 1 << 16  # of weights, that the same rows go through before the next rows
UNROLL = 4
GRADIENT_TASKS = 64  # enough to balance the threads, few enough that adding them up is cheap

_ASKED = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = codegen.get_host_cpu_features() if _ASKED is None else _ASKED  # as Numba compiles
STRIP_BYTES = (64, 128) if "+avx512f" in _FEATURES else (64,)


class Pairs(NamedTuple):
    """Group `block * K + k` is `sources[bounds[group]:bounds[group + 1]]`, and `targets` alike."""

    sources: Array
    targets: Array
    bounds: Array
    outputs: int


class Filters(NamedTuple):
    panels: Array  # [K, strips, Cin, a strip's width]
    initial: Array  # the bias, padded to whole strips
    channels: int


def group_pairs(table: Array) -> Pairs:
    """Arrange a `[K, outputs]` table of input rows (-1 for none) for the kernels below."""
    offsets, outputs = table.shape
    bounds = np.zeros(-(-outputs // BLOCK) * offsets + 1, np.int64)
    _count_pairs(table, bounds)
    np.cumsum(bounds, out=bounds)
    sources, targets = empty((2, int(bounds[-1])), np.int32)
    _list_pairs(table, bounds, sources, targets)
    return Pairs(sources, targets, bounds, outputs)


def reverse_pairs(table: Array, inputs: int) -> Pairs:
    """The pairs of `table` from its outputs to its inputs, one of which may occur many times."""
    bounds = np.zeros(-(-inputs // BLOCK) * len(table) + 1, np.int64)
    _count_by_source(table, bounds)
    np.cumsum(bounds, out=bounds)
    sources, targets = empty((2, int(bounds[-1])), np.int32)
    _list_by_source(table, bounds.copy(), sources, targets)
    return Pairs(sources, targets, bounds, inputs)


def pack_filters(weight: Array, bias: Array | None, precision: str = "float32") -> Filters:
    """Arrange `weight [K, Cin, Cout]` and `bias [Cout]` for `convolve`."""
    _require_float32(precision)
    offsets, in_channels, out_channels = weight.shape
    width, strips = _strips(out_channels, weight.itemsize)
    panels = empty((offsets, strips, in_channels, width), weight.dtype)
    padded = _pad_channels(weight, strips * width)
    panels[...] = padded.reshape(offsets, in_channels, strips, width).transpose(0, 2, 1, 3)
    initial = np.zeros(strips * width, weight.dtype)
    if bias is not None:
        initial[:out_channels] = bias
    return Filters(panels, initial, out_channels)


def convolve(x: Array, filters: Filters, pairs: Pairs, relu: bool = False) -> Array:
    """`x [inputs, Cin]`, of the filters' type, to `[outputs, Cout]`, clipped at 0 if `relu`."""
    sums = empty((get_num_threads(), BLOCK + 1, len(filters.initial)), x.dtype)
    y, next_block = empty((pairs.outputs, filters.channels), x.dtype), np.zeros(1, np.int64)
    _convolve(np.ascontiguousarray(x), *filters[:2], *pairs[:3], relu, sums, y, next_block)
    return y


def weight_gradient(
    x: Array, gradient: Array, pairs: Pairs, offsets: int, precision: str = "float32"
) -> Array:
    """`[K, Cin, Cout]`: for each offset, the sum over its pairs of `outer(x[i], gradient[o])`."""
    _require_float32(precision)
    in_channels, out_channels = x.shape[1], gradient.shape[1]
    width, strips = _strips(out_channels, x.itemsize)
    blocks = (len(pairs.bounds) - 1) // offsets
    segments = max(1, min(blocks, -(-GRADIENT_TASKS // offsets)))
    partial = empty((segments, offsets, in_channels + 1, strips * width), x.dtype)
    gradient = np.ascontiguousarray(_pad_channels(gradient, strips * width))
    x, next_task = np.ascontiguousarray(x), np.zeros(1, np.int64)
    _weight_gradient(x, gradient, *pairs[:3], width, partial, get_num_threads(), next_task)
    total = empty((offsets, in_channels, out_channels), x.dtype)
    np.sum(partial[:, :, :in_channels, :out_channels], axis=0, out=total)
    return total


def _require_float32(precision: str) -> None:
    require(precision == "float32", "precision", precision, "float32 on a CPU")


def _strips(channels: int, itemsize: int) -> tuple[int, int]:
    """The width of a strip in channels, and how many strips cover `channels`."""
    narrow, wide = STRIP_BYTES[0] // itemsize, STRIP_BYTES[-1] // itemsize
    width = narrow if channels <= narrow else wide
    return width, -(-channels // width)


def _pad_channels(array: Array, channels: int) -> Array:
    if array.shape[-1] == channels:
        return array
    padded = zeros((*array.shape[:-1], channels), array.dtype)
    padded[..., : array.shape[-1]] = array
    return padded


@parallel
def _count_pairs(table: Array, bounds: Array) -> None:
    offsets = len(table)
    for group in prange(len(bounds) - 1):
        first = np.int64(group) // offsets * BLOCK
        rows = table[np.int64(group) % offsets, first : first + BLOCK]
        count = 0
        for row in range(len(rows)):
            count += rows[row] >= 0
        bounds[group + 1] = count


@parallel
def _list_pairs(table: Array, bounds: Array, sources: Array, targets: Array) -> None:
    offsets = len(table)
    for group in prange(len(bounds) - 1):
        row, taps = np.uint64(np.int64(group) // offsets * BLOCK), table[np.int64(group) % offsets]
        slot, stop = np.uint64(bounds[group]), np.uint64(bounds[group + 1])
        while slot < stop:  # always write, and advance on a hit: no branch to mispredict
            source = taps[row]
            sources[slot], targets[slot] = source, row
            slot += np.uint64(source >= 0)
            row += np.uint64(1)


@serial
def _count_by_source(table: Array, bounds: Array) -> None:
    for offset in range(len(table)):
        for source in table[offset]:
            if source >= 0:
                bounds[source // BLOCK * len(table) + offset + 1] += 1


@serial
def _list_by_source(table: Array, slots: Array, sources: Array, targets: Array) -> None:
    for offset in range(len(table)):
        for row, source in enumerate(table[offset]):
            if source >= 0:
                group = source // BLOCK * len(table) + offset
                sources[slots[group]], targets[slots[group]] = row, source
                slots[group] += 1


@parallel
def _convolve(
    x: Array,
    panels: Array,
    initial: Array,
    sources: Array,
    targets: Array,
    bounds: Array,
    relu: bool,
    sums: Array,
    y: Array,
    next_block: Array,
) -> None:
    offsets, strips, channels, width = panels.shape
    at_once = max(1, PANEL_BYTES // (channels * width * panels.itemsize))
    zero = y.dtype.type(0)
    for thread in prange(len(sums)):
        mine = sums[thread]
        block = claim(next_block)
        while block * BLOCK < len(y):
            top = block * BLOCK
            rows = min(BLOCK, len(y) - top)
            for row in range(rows):
                for channel in range(len(initial)):
                    mine[row, channel] = initial[channel]
            for offset in range(offsets):
                start, stop = bounds[block * offsets + offset], bounds[block * offsets + offset + 1]
                for strip in range(0, strips, at_once):
                    panel, count = offset * strips + strip, min(at_once, strips - strip)
                    for first in range(start, stop, ROWS):
                        _add_products(
                            x, panels, mine, sources, targets, first, stop, top, panel, strip, count
                        )
            out = y[top : top + rows]
            for row in range(rows):
                for channel in range(out.shape[1]):
                    value = mine[row, channel]
                    out[row, channel] = zero if relu & (value <= zero) else value
            block = claim(next_block)


@parallel
def _weight_gradient(
    x: Array,
    gradient: Array,
    sources: Array,
    targets: Array,
    bounds: Array,
    width: int,
    partial: Array,
    threads: int,
    next_task: Array,
) -> None:
    segments, offsets = partial.shape[:2]
    blocks = (len(bounds) - 1) // offsets
    for _ in prange(threads):
        x_rows, gradient_rows = np.empty(CHUNK, np.int64), np.empty(CHUNK, np.int64)
        task = claim(next_task)
        while task < segments * offsets:
            segment, offset = divmod(task, offsets)
            sums = partial[segment, offset]
            for row in range(sums.shape[0]):
                for channel in range(sums.shape[1]):
                    sums[row, channel] = 0
            for block in range(segment * blocks // segments, (segment + 1) * blocks // segments):
                start, stop = bounds[block * offsets + offset], bounds[block * offsets + offset + 1]
                while start < stop:
                    count = (stop - start) // -((start - stop) // CHUNK)  # chunks of equal size
                    for pair in range(count):
                        x_rows[pair] = sources[start + pair] * x.shape[1]
                        gradient_rows[pair] = targets[start + pair] * gradient.shape[1]
                    for channel in range(0, x.shape[1], ROWS):
                        for left in range(0, gradient.shape[1], width):
                            _add_outer(
                                x,
                                gradient,
                                sums,
                                x_rows,
                                gradient_rows,
                                count,
                                channel,
                                left,
                                width,
                            )
                    start += count
            task = claim(next_task)


@intrinsic
def _add_products(
    typing: Any,
    x: Any,
    panels: Any,
    sums: Any,
    sources: Any,
    targets: Any,
    first: Any,
    stop: Any,
    top: Any,
    panel: Any,
    strip: Any,
    strips: Any,
) -> Any:
    """`sums[targets[p] - top] += x[sources[p]] @ weights` for `ROWS` pairs from `first`.

    It covers `strips` strips from `strip`, whose weights start at the panel numbered `panel`. Pairs
    from `stop` on land in the spare last row of `sums`.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        code = _TileCode(context, b, signature, args)
        x, panels, sums, sources, targets = code.args[:5]
        first, stop, top, panel, strip, strips = args[5:]
        width, channels = b.extract_value(panels.shape, 3), code.columns(x)
        inputs, outputs, coming = [], [], []
        for r in range(ROWS):
            real, pair = code.clamp(b.add(first, I64(r)), stop)
            inputs.append(code.row(x, code.index(sources, pair)))
            target = b.select(real, b.sub(code.index(targets, pair), top), I64(BLOCK))
            outputs.append(code.row(sums, target))
            _, later = code.clamp(b.add(first, I64(ROWS + r)), sources.nitems)
            coming.append(code.row(x, code.index(sources, later)))
        code.prefetch_rows(coming, channels)
        with cgutils.for_range(b, strips) as loop:
            start = b.mul(b.add(panel, loop.index), channels)
            column = b.mul(b.add(strip, loop.index), width)

            def operands(channel: Any, lanes: int) -> tuple[list[Any], Any]:
                weights = b.gep(panels.data, [b.mul(b.add(start, channel), I64(lanes))])
                return [b.gep(row, [channel]) for row in inputs], weights

            code.tile(width, channels, operands, [b.gep(row, [column]) for row in outputs])
        return context.get_dummy_value()

    return types.void(x, panels, sums, sources, targets, *[types.int64] * 6), emit


@intrinsic
def _add_outer(
    typing: Any,
    x: Any,
    gradient: Any,
    sums: Any,
    x_rows: Any,
    gradient_rows: Any,
    count: Any,
    channel: Any,
    column: Any,
    width: Any,
) -> Any:
    """Add `count` outer products to the tile of `sums` at `(channel, column)`.

    `x_rows` and `gradient_rows` hold flat offsets. Channels that `x` lacks land in the spare last
    row of `sums`.
    """

    def emit(context: Any, b: Any, signature: Any, args: Any) -> Any:
        code = _TileCode(context, b, signature, args)
        x, gradient, sums, x_rows, gradient_rows = code.args[:5]
        count, channel, column, width = args[5:]
        inputs, outputs = [], []
        for r in range(ROWS):
            real, source = code.clamp(b.add(channel, I64(r)), code.columns(x))
            inputs.append(b.gep(x.data, [source]))
            outputs.append(b.gep(code.row(sums, b.select(real, source, code.columns(x))), [column]))
        strip = b.gep(gradient.data, [column])

        def operands(pair: Any, lanes: int) -> tuple[list[Any], Any]:
            row = code.index(x_rows, pair)
            vector = b.gep(strip, [code.index(gradient_rows, pair)])
            return [b.gep(start, [row]) for start in inputs], vector

        code.tile(width, count, operands, outputs)
        return context.get_dummy_value()

    return types.void(x, gradient, sums, x_rows, gradient_rows, *[types.int64] * 4), emit


class _TileCode(VectorCode):
    """Writes the LLVM code of a register tile, which LLVM splits into this CPU's vectors."""

    def columns(self, matrix: Any) -> Any:
        return self.b.extract_value(matrix.shape, 1)

    def row(self, matrix: Any, index: Any) -> Any:
        return self.b.gep(matrix.data, [self.b.mul(index, self.columns(matrix))])

    def index(self, array: Any, position: Any) -> Any:
        return self.b.sext(self.b.load(self.b.gep(array.data, [position])), I64)

    def clamp(self, value: Any, stop: Any) -> tuple[Any, Any]:
        below = self.b.icmp_signed("<", value, stop)
        return below, self.b.select(below, value, self.b.sub(stop, I64(1)))

    def prefetch_rows(self, rows: Sequence[Any], length: Any) -> None:
        line = CACHE_LINE // self.context.get_abi_sizeof(rows[0].type.pointee)
        with cgutils.for_range_slice(self.b, I64(0), length, I64(line)) as (at, _):
            for row in rows:
                self.prefetch(self.b.gep(row, [at]))

    def tile(
        self,
        width: Any,
        steps: Any,
        operands: Callable[[Any, int], tuple[list[Any], Any]],
        outputs: Sequence[Any],
    ) -> None:
        """`outputs[r][:width] += sum(scalars[r][0] * strip[:width])` over `operands(step)`."""
        b, element = self.b, outputs[0].type.pointee
        itemsize = self.context.get_abi_sizeof(element)
        for lanes in (size // itemsize for size in STRIP_BYTES):
            vector = ir.VectorType(element, lanes)
            with b.if_then(b.icmp_signed("==", width, I64(lanes))):
                totals = [cgutils.alloca_once_value(b, vector(None)) for _ in outputs]
                whole = b.and_(steps, I64(-UNROLL))
                for start, end, unroll in (I64(0), whole, UNROLL), (whole, steps, 1):
                    with cgutils.for_range_slice(b, start, end, I64(unroll)) as (first, _):
                        for step in range(unroll):
                            scalars, strip = operands(b.add(first, I64(step)), lanes)
                            factor = b.load(b.bitcast(strip, vector.as_pointer()), align=itemsize)
                            for scalar, total in zip(scalars, totals, strict=True):
                                spread = self.spread(b.load(scalar), lanes)
                                b.store(self.fma(spread, factor, b.load(total)), total)
                for output, total in zip(outputs, totals, strict=True):
                    place = b.bitcast(output, vector.as_pointer())
                    added = b.fadd(b.load(place, align=itemsize), b.load(total))
                    b.store(added, place, align=itemsize)
