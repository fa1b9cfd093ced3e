import signal
from pathlib import Path

from victim import (
    CALIBRATE,
    DETECT,
    RENAME,
    SAVE,
    STEP,
    Fault,
    assert_same_results,
    saved_step,
    suffer,
)

import pointsparse as ps


def test_twenty_kills_change_no_byte_of_the_results(keys, unbroken, rng, cli):
    def kill(function, call=1, about="", within=0):
        return Fault("SIGKILL", function, call, about, rng.uniform(0, within))

    def at_random(count):
        steps = [kill(STEP, int(rng.integers(2, 4)), within=0.02) for _ in range(count)]
        saves = [kill("os.fsync", int(rng.integers(2, 6))), kill(SAVE, 3, within=0.004)]
        return list(rng.permutation(steps + saves))

    kills = [
        kill(STEP, 3),
        kill(RENAME, about="config"),
        kill(RENAME, 3, about="last"),
        kill(DETECT),
        kill(RENAME, about="best"),
        kill(SAVE, 3),  # best.safetensors is written, but last.safetensors does not know it
        kill(CALIBRATE, within=0.02),
        *at_random(3),
        *at_random(3),
        kill(RENAME, about="metrics"),
        kill(CALIBRATE, within=0.02),
        kill(DETECT),
    ]
    assert len(kills) == 20
    words, steps, partials = [*keys, "train.save_every=1", "output=run"], [], set()
    for fault in kills:
        assert suffer(fault, "train", *words).returncode == -signal.SIGKILL, (fault, steps)
        words = ["resume=run"]
        steps.append(saved_step("run"))
        for path in Path("run").glob("*.safetensors"):
            ps.load(path)
        partials |= {path.name for path in Path("run").glob("*.partial")}
    assert steps == sorted(steps)
    assert (steps[3:6], steps[-3:]) == ([10] * 3, [30] * 3)
    assert len(partials) == 4  # one name for each file
    cli("train", "resume=run")
    assert_same_results("run", unbroken)
