"""Time the kernels on this machine, beside a peer in the same run.

suite=conv times a 64-channel submanifold layer and its two gradients against BLAS's sgemm, on one
thread and on all. Its sites are SECOND's third stage of the input, or of a simulated scan.

Examples:
  pointsparse benchmark
  pointsparse benchmark suite=conv input=data/kitti/training/velodyne/000008.bin threads=2
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointsparse import kernels
from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import Request
from pointsparse.commands.spelling import Spelling
from pointsparse.commands.timing import median_seconds
from pointsparse.console import console
from pointsparse.core.device import check_precision
from pointsparse.data.points import read_points
from pointsparse.data.simulator.dataset import SimulatedDataset
from pointsparse.errors import InputError, require
from pointsparse.files import write_json
from pointsparse.geometry.grid import VoxelGrid
from pointsparse.kernels import Array
from pointsparse.kernels.cpu import memory
from pointsparse.kernels.cpu.jit import get_num_threads, set_num_threads
from pointsparse.models.encoders import MeanEncoder
from pointsparse.nn.kernel_map import KernelMap
from pointsparse.nn.window import Window

REPORT = "benchmark.json"
CHANNELS, SGEMM_SIZE = 64, 1024
ROUNDS, REPEATS = 7, 8


@dataclass
class Settings(CommonSettings):
    suite: str = "conv"
    input: Path | None = None


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    settings.choose_threads()
    require(settings.device in ("auto", "cpu"), "device", settings.device, "cpu for this suite")
    check_precision(settings.precision, "cpu")
    require(settings.suite == "conv", "suite", settings.suite, "conv")
    points = read_points(settings.input) if settings.input else SimulatedDataset("val", 1)[0].points
    kernel_map = _third_stage_map(points)
    sites, pairs = kernel_map.inputs, len(kernel_map.pairs.sources)
    if not sites:
        raise InputError(f"input={settings.input} has no points in KITTI's range; use another scan")
    folder = settings.claim_output("benchmark", [REPORT])
    scan = str(settings.input or "a simulated scan")
    console.print(f"{CHANNELS}-channel submanifold layer on {scan}: {sites} sites, {pairs} pairs")
    console.print(f"threads  {'kernel':<16}{'ms':>7}{'GFLOP/s':>9}{'of sgemm':>10}")
    contenders, rows = _contenders(kernel_map), []
    for threads in sorted({1, get_num_threads()}):
        set_num_threads(threads)
        seconds = median_seconds({n: work for n, (work, _) in contenders.items()}, ROUNDS, REPEATS)
        rates = {name: flop / seconds[name] / 1e9 for name, (_, flop) in contenders.items()}
        for name, rate in rates.items():
            ms, ratio = 1000 * seconds[name], rate / rates["sgemm"]
            console.print(f"{threads:>7}  {name:<16}{ms:>7.2f}{rate:>9.1f}{ratio:>10.0%}")
            rows.append(
                {"threads": threads, "kernel": name, "ms": ms, "gflops": rate, "of_sgemm": ratio}
            )
    write_json(folder / REPORT, {"scan": scan, "sites": sites, "pairs": pairs, "conv": rows})


def _third_stage_map(points: Array) -> KernelMap:
    grid = VoxelGrid((0, -40, -3, 70.4, 40, 1), (0.05, 0.05, 0.1))
    pattern = MeanEncoder(grid, max_points=None)([points], (41, 1600, 1408)).pattern
    for _ in range(2):
        pattern, _map = pattern.step(Window.sliding(pattern.shape[1:], 3, 2, 1))
    kernel_map: KernelMap = pattern.submanifold(Window.centred(pattern.shape[1:], 3))
    return kernel_map


def _contenders(kernel_map: KernelMap) -> dict[str, tuple[Callable[[], object], int]]:
    """Each piece of work, with the useful operations in it. Packing and allocation are timed."""
    rng, pairs = np.random.default_rng(0), kernel_map.pairs
    x, gradient = (memory.empty((kernel_map.inputs, CHANNELS), np.float32) for _ in range(2))
    x[...], gradient[...] = rng.standard_normal((2, *x.shape))
    weight = rng.standard_normal((len(kernel_map.table), CHANNELS, CHANNELS), np.float32)
    a, b, product = rng.standard_normal((3, SGEMM_SIZE, SGEMM_SIZE), np.float32)
    flop = 2 * CHANNELS**2 * len(pairs.sources)
    return {
        "sgemm": (lambda: np.matmul(a, b, out=product), 2 * SGEMM_SIZE**3),
        "forward": (lambda: kernels.convolve(x, kernels.pack_filters(weight, None), pairs), flop),
        "input gradient": (lambda: kernel_map.input_gradient(gradient, weight), flop),
        "weight gradient": (lambda: kernels.weight_gradient(x, gradient, pairs, len(weight)), flop),
    }
