"""Everything that needs a real GPU, in one run: it writes report.md, and a log for each step.

    pip install -e '.[cuda13]' --group dev torch spconv-triton
    python benchmarks/gpu_report.py --scans data/kitti/training/velodyne_reduced

It exits 0 only if every step that it was asked for ran and passed.
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
GOLDEN = CHECKOUT.parent / "shared/sparse"
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
SHOWN_LINES = 16
SCANS = 9


def steps(scans):
    python, pytest = [sys.executable], [sys.executable, "-m", "pytest", "-q", "--require-gpu"]
    # Only our own kernels: the libraries' ones would take most of the time.
    sanitize = ["compute-sanitizer", "--error-exitcode", "1", "--kernel-name", "kns=pointsparse"]
    checked = [*pytest, "tests/cuda/test_kernels.py"]
    return {
        "doctor": [*python, "tools/doctor.py", "device=cuda"],
        "golden": [*python, GOLDEN / "run_golden.py", GOLDEN / "golden", "--device", "cuda"],
        "tests": [*pytest, "-m", "cuda"],
        **{tool: [*sanitize, "--tool", tool, *checked] for tool in SANITIZERS[:-1]},
        # This one must see every kernel that writes, to know what is initialised.
        SANITIZERS[-1]: [*sanitize[:3], "--tool", SANITIZERS[-1], *checked],
        "speed": [*python, "benchmarks/gpu_speed.py", *scans],
    }


def run(command, log):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(CHECKOUT), *sys.path[1:]])}
    with log.open("wb") as file:
        try:
            options = {"stdout": file, "stderr": subprocess.STDOUT, "env": environment}
            status = subprocess.run(command, cwd=CHECKOUT, **options).returncode
        except FileNotFoundError:
            return f"not run: {command[0]} is not on the PATH"
    return f"failed with status {status}" if status else "passed"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    default = Path("runs/gpu-report", datetime.now().strftime("%Y-%m-%d_%H-%M-%S"))
    parser.add_argument("--output", type=Path, default=default)
    parser.add_argument("--scans", type=Path, help="a folder of KITTI scans; by default, simulated")
    parser.add_argument("--steps", nargs="+", choices=steps([]), default=list(steps([])))
    options = parser.parse_args()
    files = sorted(options.scans.resolve().glob("*.bin")) if options.scans else []
    if options.scans and not files:
        parser.error(f"{options.scans} holds no .bin scans")
    if (report := options.output / "report.md").exists():
        parser.error(f"{report} exists and will not be overwritten; give another --output")
    options.output.mkdir(parents=True, exist_ok=True)
    commands = steps(files[:: max(1, len(files) // SCANS)][:SCANS])
    text, outcomes = "# GPU report\n", []
    for name in options.steps:
        log, began = options.output / f"{name}.log", time.monotonic()
        outcomes.append(run(commands[name], log))
        heading = f"{name}: {outcomes[-1]} ({time.monotonic() - began:.0f} s)"
        ending = "\n".join(log.read_text("utf-8", "replace").splitlines()[-SHOWN_LINES:])
        text += f"\n## {heading}\n\n```text\n{ending}\n```\n"
        report.write_text(text, "utf-8")  # after each step, in case a time limit ends the run
        print(heading, flush=True)
        if name == "doctor" and outcomes[-1] != "passed":
            break
    print(f"Wrote {report}")
    return int(set(outcomes) != {"passed"})


if __name__ == "__main__":
    raise SystemExit(main())
