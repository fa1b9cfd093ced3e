"""A newcomer's three commands, on a simulated all-round yard with two classes.

python benchmarks/own_data.py                       # 60 frames, 4 minutes of training
python benchmarks/own_data.py model=pointpillars    # further words go to train.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]


def run(script, *words):
    began = time.perf_counter()
    subprocess.run([sys.executable, CHECKOUT / script, *map(str, words)], check=True)
    print(f"== {script}: {time.perf_counter() - began:.1f} s\n", flush=True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        root, check, trained, found = (
            Path(scratch, name) for name in ("entrepôt [nord] (2)", "check", "run", "found")
        )
        run("examples/make_yard.py", root)
        run("tools/check_data.py", "dataset=folder", f"dataset.root={root}", f"output={check}")
        keys = "model=compact", "train.minutes=4", *sys.argv[1:]
        run("train.py", f"config={check / 'suggested.yaml'}", *keys, f"output={trained}")
        checkpoint = f"checkpoint={trained / 'last.safetensors'}"
        run("tools/detect.py", checkpoint, f"input={root / 'points'}", f"output={found}")
        for name, row in json.loads((trained / "metrics.json").read_text())["lidar"].items():
            print(f"{name}: 3-D AP {row['3d']:.1f} at IoU {row['iou']}, on {row['count']} labels")


if __name__ == "__main__":
    main()
