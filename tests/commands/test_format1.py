"""A run folder of format 1, from the first release, with what that release found in a scan."""

import shutil
from pathlib import Path

import numpy as np
from samples import simulated_frame

import pointsparse as ps
from pointsparse.models.checkpoint import Checkpoint

RUN = Path(__file__).with_name("format1")


def test_its_checkpoint_finds_the_same_boxes():
    found = ps.load(RUN / "last.safetensors").detect(simulated_frame().points)
    expected = np.loadtxt(RUN / "found.txt", str)
    assert found.labels == expected[:, 7].tolist()
    np.testing.assert_allclose(found.boxes, expected[:, :7].astype(float), atol=1e-4)
    np.testing.assert_allclose(found.scores, expected[:, 8].astype(float), atol=1e-6)


def test_it_can_be_resumed(cli):
    shutil.copytree(RUN, "run")
    assert "from step 8" in cli("train", "resume=run", "train.steps=9").out
    assert Checkpoint.read(Path("run/last.safetensors")).progress["step"] == 9
