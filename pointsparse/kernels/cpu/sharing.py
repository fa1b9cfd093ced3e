"""Maps held as distinct rows and a row *number* for each cell, with -1 for a cell of zeros.

Cells share a row if they read the same numbers through the same taps. Values are never compared.
"""

import numpy as np

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.jit import serial
from pointsparse.kernels.cpu.memory import empty

MIXER = np.uint64(0x9E3779B97F4A7C15)


def share_rows(taps: Array, numbers: Array, counts: Array) -> tuple[Array, Array, Array]:
    """A layer's output: its `numbers [B, outputs]`, and each row's cell count and first cell.

    `taps [K, outputs]` is one frame's kernel map between cells. `numbers [B, inputs]` and `counts`
    are those of the input.
    """
    shared = empty((len(numbers), taps.shape[1]), np.int32)
    new_counts, firsts = empty((2, shared.size), np.int32)
    slots = empty((2 << shared.size.bit_length(),), np.int32)
    slots.fill(-1)
    rows = _share_rows(taps, numbers, counts, slots, shared, new_counts, firsts)
    return shared, new_counts[:rows], firsts[:rows]


def shared_table(taps: Array, numbers: Array, firsts: Array) -> Array:
    """int32 `[K, rows]`: the kernel map between the rows."""
    table = empty((len(taps), len(firsts)), np.int32)
    _fill_table(taps, numbers, firsts, table)
    return table


@serial
def _read(taps: Array, numbers: Array, tap: int, cell: int) -> np.int32:
    source = taps[np.uint64(tap), np.uint64(cell)]
    number: np.int32 = numbers[np.uint64(source)] if source >= 0 else source
    return number


@serial
def _share_rows(
    taps: Array,
    numbers: Array,
    counts: Array,
    slots: Array,
    shared: Array,
    new_counts: Array,
    firsts: Array,
) -> int:
    rows, cells, reads = 0, taps.shape[1], np.full(len(taps), -2, np.int32)
    for sample in range(len(numbers)):
        mine, row = numbers[sample], -1
        for cell in range(cells):
            alone, as_before = False, row >= 0
            for tap in range(len(taps)):
                number = _read(taps, mine, tap, cell)
                if number >= 0 and counts[np.uint64(number)] == 1:
                    alone = True  # no other cell can read that row through this tap
                    break
                as_before &= number == reads[tap]
                reads[tap] = number
            if alone:
                row = rows
            elif not as_before:
                row = _look_up(taps, numbers, reads, slots, firsts, rows)
            if row == rows:
                firsts[row], new_counts[row] = sample * cells + cell, 0
                rows += 1
            shared[sample, cell] = row
            new_counts[row] += 1
            if alone:
                row = -1
    return rows


@serial
def _look_up(
    taps: Array, numbers: Array, reads: Array, slots: Array, firsts: Array, new: int
) -> int:
    """The row that has these `reads`, in the hash table `slots`. If none has, `new` is entered."""
    digest = np.uint64(0)
    for number in reads:
        digest = (digest + np.uint64(number + 2)) * MIXER
    slot = np.int64(digest >> np.uint64(32)) & (len(slots) - 1)
    while slots[slot] >= 0:
        sample, cell = divmod(np.int64(firsts[slots[slot]]), taps.shape[1])
        same = True
        for tap in range(len(taps)):
            same &= _read(taps, numbers[sample], tap, cell) == reads[tap]
        if same:
            return int(slots[slot])
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot] = new
    return new


@serial
def _fill_table(taps: Array, numbers: Array, firsts: Array, table: Array) -> None:
    cells, sample = taps.shape[1], 0
    for row in range(len(firsts)):
        while firsts[row] >= (sample + 1) * cells:
            sample += 1
        mine = numbers[sample]
        for tap in range(len(taps)):
            table[tap, row] = _read(taps, mine, tap, firsts[row] - sample * cells)
