import numpy as np
import pytest
from samples import CLASSES, simulated_frame

from pointsparse.data.simulator import things
from pointsparse.data.simulator.dataset import SimulatedDataset
from pointsparse.data.simulator.lidar import scan
from pointsparse.data.simulator.solids import BOX, CYLINDER, ELLIPSOID, Ground, Solid
from pointsparse.geometry.boxes import ious, points_in_boxes

FLAT = Ground(-1.73, 0, 0, 0.3)


def test_frames_depend_on_seed_split_and_number_alone():
    frame = SimulatedDataset("val", 9, seed=0)[3].points.tobytes()
    assert SimulatedDataset("val", 4, seed=0)[3].points.tobytes() == frame
    assert SimulatedDataset("train", 9, seed=0)[3].points.tobytes() != frame
    assert SimulatedDataset("val", 9, seed=1)[3].points.tobytes() != frame


def test_scenes_have_64_beams_all_classes_clutter_and_no_collisions():
    frames = [simulated_frame(index) for index in range(6)]
    assert {name for frame in frames for name in frame.labels} == set(CLASSES)
    for frame in frames:
        x, y, z, _ = frame.points.T
        elevations = np.sort(np.degrees(np.arctan2(z, np.hypot(x, y))))
        assert (np.diff(elevations) > 0.1).sum() == 63
        inside = points_in_boxes(frame.points, frame.boxes)
        assert inside.any(axis=1).all()
        assert (~inside.any(axis=0) & (z > -0.8)).sum() > 200
        assert np.count_nonzero(ious(frame.boxes, frame.boxes)[0]) == len(frame.boxes)


def test_an_all_round_scan_has_objects_behind():
    assert (SimulatedDataset("val", 1, view_degrees=360)[0].boxes[:, 0] < 0).any()


@pytest.mark.parametrize(
    ("shape", "gauge"),
    [
        (BOX, lambda p: abs(p).max(axis=1)),
        (CYLINDER, lambda p: np.maximum(np.hypot(p[:, 0], p[:, 1]), abs(p[:, 2]))),
        (ELLIPSOID, lambda p: np.linalg.norm(p, axis=1)),
    ],
)
def test_returns_lie_on_the_surface_with_noise_and_leave_a_shadow(shape, gauge, rng):
    rotation = pytest.importorskip("scipy.spatial.transform").Rotation.from_euler("ZY", [0.7, 0.2])
    points = scan(np.array([Solid(shape, 10, 0, -0.5, 3, 2, 4, 0.7, 0.2)]), FLAT, 1.0, rng)
    raised = points[points[:, 2] > -1.68, :3]
    distance = gauge(rotation.inv().apply(raised - [10, 0, -0.5]) / [1.5, 1, 2])
    assert len(raised) > 500
    assert abs(distance - 1).max() < 0.08
    assert distance.std() > 0.002
    assert not ((points[:, 0] > 12) & (abs(points[:, 1]) < 0.5)).any()


@pytest.mark.parametrize("make", [things.car, things.pedestrian, things.cyclist])
def test_road_users_fill_their_box_and_have_a_front(make, rng):
    leans = []
    for _ in range(5):
        thing = make(rng)
        length, width, height = thing.size
        solids = np.array([s._replace(y=s.y + 9, z=s.z - 1.73) for s in thing.solids])
        points = scan(solids, FLAT, 2 * np.pi, rng)
        points = points[points[:, 2] > -1.65]
        box = [0, 9, height / 2 - 1.73, length + 0.1, width + 0.1, height + 0.1, 0]
        assert points_in_boxes(points, np.array([box])).mean() > 0.99
        leans.append(points[points[:, 2] > 0.9 * height - 1.73, 0].mean())
    # A car's roof is behind its middle, and a person's head in front.
    assert min(np.array(leans) * (-1 if make is things.car else 1)) > 0.04
