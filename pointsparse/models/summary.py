"""What each stage of a detector holds and costs."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from pointsparse import kernels
from pointsparse.console import align
from pointsparse.data.frame import Detections
from pointsparse.kernels import Array
from pointsparse.models.stages import Stage
from pointsparse.nn.kernel_map import counting_operations


def summarize(
    chain: Sequence[Stage],
    decode: Callable[[Any], Detections],
    decode_weights: int,
    scan: Array,
    device: str,
) -> str:
    """A first pass warms up, and counts. The second is timed."""
    steps = [*(stage.step for stage in chain), decode]
    results, operations = [], []
    x: Any = [scan]
    for step in steps:
        with counting_operations() as counts:
            results.append(x := step(x))
        operations.append(sum(counts))
    seconds, x = [], [scan]
    for step in steps:
        began = time.perf_counter()
        x = step(x)
        kernels.wait_for(device)
        seconds.append(time.perf_counter() - began)

    contents = [
        (stage.name, (*stage.lattice.shape, stage.channels), stage.to_sites(result).nnz())
        for stage, result in zip(chain, results, strict=False)
    ]
    contents.append(("detections", (len(x), 7), len(x)))
    weights = [*(stage.weights() for stage in chain), decode_weights]
    rows = [["stage", "shape", "sites", "parameters", "GFLOP", "ms"]]
    rows.append(["points", _shape(scan.shape), f"{len(scan):,}", "", "", ""])
    for (name, shape, sites), *costs in zip(contents, weights, operations, seconds, strict=True):
        rows.append([name, _shape(shape), f"{sites:,}", *_costs(*costs)])
    rows.append(["total", "", "", *_costs(sum(weights), sum(operations), sum(seconds))])
    return "\n".join(line.rstrip() for line in align(rows, left=2))


def _shape(sizes: Sequence[int]) -> str:
    return " x ".join(map(str, sizes))


def _costs(weights: float, operations: float, seconds: float) -> list[str]:
    return [f"{weights:,}", f"{operations / 1e9:.3f}", f"{1000 * seconds:.1f}"]
