import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import compare_with_one_rank, run_job
from safetensors.numpy import load_file
from samples import SMALL_MODEL

from pointsparse.core import ranks
from pointsparse.models.checkpoint import Checkpoint

TRAIN = Path(__file__).resolve().parents[2] / "train.py"
KEYS = [*SMALL_MODEL, "dataset.val_frames=3", "train.batch_size=3", "device=cpu"]

pytest.importorskip("mpi4py", reason="mpi4py is not installed")


def train(*keys):
    command = [sys.executable, TRAIN, *keys]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_two_ranks_give_the_gradients_and_statistics_of_one():
    compare_with_one_rank("cpu")


def test_a_job_started_outside_trains_like_one_rank_and_writes_once(cli):
    keys = *KEYS, "train.steps=1", "train.optimizer=sgd"
    cli("train", *keys, "output=one")
    out = run_job(2, TRAIN, *keys).stdout
    (folder,) = Path("runs/train").iterdir()
    assert out.count("Training voxelnet") == out.count("ranks=2") == out.count("Next:") == 1
    assert len(list(folder.glob("events.*"))) == 1
    ours, expected = (load_file(Path(run, "best.safetensors")) for run in (folder, "one"))
    for name, array in expected.items():
        np.testing.assert_allclose(ours[name], array, atol=1e-4 * abs(array).max(), err_msg=name)
    checkpoint = f"checkpoint={folder / 'last.safetensors'}"
    cli("eval", checkpoint, "dataset.val_frames=3", "output=whole")
    sharded, whole = (
        json.loads(Path(run, "metrics.json").read_text()) for run in (folder, "whole")
    )
    assert sharded == whole
    assert whole["lidar"]["Car"]["count"]


def test_killing_a_rank_ends_the_job_and_resume_continues_it():
    keys = *KEYS, "ranks=2", "train.steps=30", "train.save_every=2"
    last = Path("broken/last.safetensors")
    with subprocess.Popen([sys.executable, TRAIN, *keys, "output=broken"]) as job:
        while job.poll() is None and not (last.exists() and Checkpoint.read(last).progress["step"]):
            time.sleep(0.02)
        family = psutil.Process(job.pid).children(recursive=True)
        workers = [process for process in family if str(TRAIN) in process.cmdline()]
        assert len(workers) == 2
        workers[1].kill()
        assert job.wait(10)
    assert not [p for p in psutil.wait_procs(workers, 10)[1] if p.status() != psutil.STATUS_ZOMBIE]
    assert 0 < Checkpoint.read(last).progress["step"] < 30
    assert "ranks=2" in train("resume=broken").stdout
    assert train(*keys, "output=whole").returncode == 0
    assert last.read_bytes() == Path("whole/last.safetensors").read_bytes()


def test_ranks_agree_on_a_budget_of_minutes_and_may_have_no_frames():
    done = train(
        *KEYS, "ranks=2", "train.minutes=0.01", "train.batch_size=1", "dataset.val_frames=1"
    )
    assert done.returncode == 0, done.stderr
    assert "leaves some ranks without frames" in done.stdout


def test_a_mistake_is_reported_once():
    done = train("ranks=2", "dataset=kitti", "dataset.root=nowhere")
    assert done.returncode
    assert (done.stderr.count("nowhere: no such folder"), "Traceback" in done.stderr) == (1, False)
    done = run_job(2, TRAIN, "ranks=3", check=False)
    assert "ranks must be left out, or the launcher's 2" in done.stderr
    assert not list(Path().iterdir())


def test_an_exception_in_one_rank_ends_the_others():
    program = "from pointsparse.core.ranks import world; w = world(); 1 / w.rank; w.gather(0)"
    done = run_job(2, "-c", program, check=False)
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr


def test_a_launcher_that_mpi_does_not_know_is_named(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert ranks.launched_size() == 4
    assert "one of 4 ranks, but MPI sees 1" in train(*KEYS).stderr
