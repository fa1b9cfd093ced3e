"""The full-size networks on real scans, where PyTorch and spconv are installed."""

from pathlib import Path

import numpy as np
import pytest

import pointsparse as ps
from pointsparse.geometry.boxes import wrap_angle

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
spconv = pytest.importorskip("spconv.pytorch", reason="spconv is not installed")


@pytest.mark.parametrize("model", ["voxelnet", "pointpillars"])
def test_imported_weights_give_the_peers_boxes(model, cli, real_kitti, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "benchmarks")
    import peer_networks

    torch.set_num_threads(1)
    files = [
        *sorted(real_kitti.glob("training/velodyne/*.bin"))[::40],
        real_kitti / "whole/000008.bin",
    ]
    scans = [ps.read_points(path) for path in files]  # the whole scan has more voxels than the cap
    network = peer_networks.seeded(model, spconv, scans[0], passing=2000)
    saved = {"model_state": network.state_dict(), "optimizer_state": {"lr": np.float64(0.1)}}
    for name, zipped in ("new", True), ("old", False):
        torch.save(saved, f"{name}.pth", _use_new_zipfile_serialization=zipped)
        cli("import-checkpoint", f"input={name}.pth", f"output={name}")
    assert (
        Path("new/imported.safetensors").read_bytes()
        == Path("old/imported.safetensors").read_bytes()
    )
    detector, errors = ps.load("new/imported.safetensors"), []
    for scan in scans:
        (boxes, scores, labels), found = peer_networks.detect(network, scan), detector.detect(scan)
        assert len(found) == len(boxes)
        nearest = np.linalg.norm(boxes[:, None, :2] - found.boxes[:, :2], axis=2).argmin(axis=1)
        assert [found.labels[i] for i in nearest] == labels
        difference = np.column_stack([found.boxes[nearest] - boxes, found.scores[nearest] - scores])
        difference[:, 6] = wrap_angle(difference[:, 6])
        errors += abs(difference).max(axis=1).tolist()
    print(f"{model}: {len(errors)} boxes, which differ by at most {max(errors):.1e}")
    assert len(errors) > 100
    assert max(errors) < 1e-3
