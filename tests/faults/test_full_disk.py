from pathlib import Path

import pytest
from samples import SMALL_RUN
from victim import SAVE, STEP, Fault, assert_same_results, saved_step, suffer

from pointsparse.files import write_atomically


def test_a_disk_that_fills_keeps_the_last_checkpoint(keys, unbroken, cli):
    words = [*keys, "train.save_every=4", "output=run"]
    for fault, name in (
        (Fault("FULL", SAVE, 3), "last.safetensors"),
        (Fault("FULL", STEP, 2), "events"),
    ):
        done = suffer(fault, "train", *words)
        assert (done.returncode, saved_step("run")) == (1, 4)
        assert f"error: run/{name}" in done.stderr
        assert not list(Path("run").glob(".*"))
        words = ["resume=run"]
    cli("train", "resume=run")
    assert_same_results("run", unbroken)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize(
    "name", ["config.yaml", "last.safetensors", "best.safetensors", "metrics.json", "simulated.bin"]
)
def test_each_file_of_a_run_is_named_when_it_does_not_fit(name, cli):
    Path("run").mkdir()
    Path(f"run/.{name}.partial").symlink_to("/dev/full")
    keys = *SMALL_RUN, "train.steps=1", "dataset.val_frames=1", "output=run"
    assert f"run/{name}: cannot be written: No space" in cli("train", *keys, fails=True).err
    assert not Path("run", name).exists()


def test_a_save_waits_for_a_reader_that_blocks_it_as_on_windows(monkeypatch):
    refusals, rename = [PermissionError(13, "Access is denied")] * 2, Path.replace

    def replace(new, old):
        if refusals:
            raise refusals.pop()
        return rename(new, old)

    monkeypatch.setattr(Path, "replace", replace)
    write_atomically(Path("file"), b"new")
    assert Path("file").read_bytes() == b"new"
