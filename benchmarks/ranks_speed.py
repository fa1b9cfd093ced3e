"""Training speed of one one-thread rank and of two, on the same batches, in turns.

Further arguments go to train.py, such as a dataset or train.batch_size=4.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
WARM_UP_STEPS = 5


def frames_per_second(ranks, steps, overrides):
    """From the clock between logged steps, so that all waiting is counted."""
    with tempfile.TemporaryDirectory() as folder:
        keys = [
            "device=cpu",
            "threads=1",
            f"ranks={ranks}",
            f"output={folder}",
            "train.validations=1",
        ]
        keys += [f"train.steps={steps + WARM_UP_STEPS}", *overrides]
        subprocess.run([sys.executable, TRAIN, *keys], check=True, stdout=subprocess.DEVNULL)
        events = EventAccumulator(folder).Reload()
        rates, seconds = (
            events.Scalars(f"train/{n}") for n in ("frames_per_second", "step_seconds")
        )
    frames = round(rates[0].value * seconds[0].value)
    return frames * steps / (rates[-1].wall_time - rates[WARM_UP_STEPS - 1].wall_time)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--rounds", type=int, default=3)
    options, overrides = parser.parse_known_args()
    ratios = []
    for _ in range(options.rounds):
        one, two = (frames_per_second(ranks, options.steps, overrides) for ranks in (1, 2))
        ratios.append(two / one)
        print(f"frames a second: {one:.2f} on one rank, {two:.2f} on two; {two / one:.2f} times")
    print(f"median: {statistics.median(ratios):.2f} times")


if __name__ == "__main__":
    main()
