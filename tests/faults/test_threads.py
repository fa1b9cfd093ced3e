"""Run as a program, this is the check itself: Numba picks its threading layer once a process."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from samples import SMALL, make_detector, simulated_frame
from victim import HANG_SECONDS


def test_four_threads_get_the_serial_results_on_the_layer_that_is_not_thread_safe():
    layer = {"NUMBA_THREADING_LAYER": "workqueue", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, __file__]
    subprocess.run(command, env=os.environ | layer, check=True, timeout=HANG_SECONDS)


if __name__ == "__main__":
    scans = [simulated_frame(index).points for index in range(4)] * 3
    for keys in SMALL.values():
        detector = make_detector(*keys).eval()
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(detector.detect, scans))
        for found, alone in zip(together, map(detector.detect, scans), strict=True):
            assert len(alone)
            np.testing.assert_array_equal(found.boxes, alone.boxes)
            np.testing.assert_array_equal(found.scores, alone.scores)
    assert numba.threading_layer() == "workqueue"
