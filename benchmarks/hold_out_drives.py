"""Split KITTI's train frames by drive, to choose settings without looking at val.

    python benchmarks/hold_out_drives.py data/kitti data/kitti-objects data/held

It makes data/held/kitti and data/held/objects, which link to the originals. KITTI gives an object
one size throughout a drive, so frames that share a labelled size are taken to be of one drive. The
largest drives are the new train split and the others its val. No frame that shares an object with
that val is left to paste from.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from pointsparse.data.kitti.dataset import KittiDataset

TRAINED_DRIVES = 3


def objects_by_frame(root):
    dataset = KittiDataset(root, "train")
    frames = (dataset[index] for index in range(len(dataset.ids)))
    return {
        frame.id: {
            (name, *box[3:6].round(2)) for name, box in zip(frame.labels, frame.boxes, strict=True)
        }
        for frame in frames
    }


def write(folder, original, **splits):
    (folder / "ImageSets").mkdir(parents=True)
    (folder / "training").symlink_to((original / "training").resolve())
    for name, ids in splits.items():
        (folder / f"ImageSets/{name}.txt").write_text("".join(f"{frame}\n" for frame in ids))
        print(f"{folder}: {len(ids)} {name} frames")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for name in "kitti", "objects", "output":
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    scans = objects_by_frame(options.kitti)
    linked = [[bool(a & b) for b in scans.values()] for a in scans.values()]
    drives, ids = connected_components(np.array(linked))[1], np.array(list(scans))
    trained = np.isin(drives, np.argsort(np.bincount(drives))[-TRAINED_DRIVES:])
    write(options.output / "kitti", options.kitti, train=ids[trained], val=ids[~trained])
    held = set().union(*(scans[frame] for frame in ids[~trained]))
    free = [
        frame for frame, objects in objects_by_frame(options.objects).items() if not objects & held
    ]
    write(options.output / "objects", options.objects, train=free)


if __name__ == "__main__":
    main()
