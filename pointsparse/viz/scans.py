"""Loose scans as frames, with their labels if those lie beside them."""

from pathlib import Path

import numpy as np

from pointsparse.data.frame import Frame
from pointsparse.data.kitti.camera import read_camera
from pointsparse.data.kitti.objects import read_labels
from pointsparse.data.mount import AS_STORED, Mount


def read_frame(scan: Path, mount: Mount = AS_STORED) -> Frame:
    """In KITTI's layout, `label_2` and `calib` are siblings of the scan's folder."""
    tree = scan.absolute().parent.parent
    labels, calibration = (tree / name / f"{scan.stem}.txt" for name in ("label_2", "calib"))
    if not (labels.is_file() and calibration.is_file()):
        return Frame(scan.stem, mount.read(scan), np.zeros((0, 7)), np.zeros(0, str))
    objects = read_labels(labels)
    names = np.array(objects.names, str)
    frame = Frame(scan.stem, mount.read(scan), read_camera(calibration).to_lidar(objects), names)
    return frame.keep_objects(np.strings.lower(names) != "dontcare")
