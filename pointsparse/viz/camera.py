"""Where a picture is taken from, and where things then fall in it."""

import math
from dataclasses import dataclass

import numpy as np

from pointsparse.kernels import Array

VIEWS = ("chase", "birdseye", "driver")
NEAR = 0.02  # of the distance to the target; nothing closer is drawn
STRAYS = 0.01  # the share of points that may fall beyond each edge
MARGIN = 1.1
LEAST_DISTANCE = 5.0  # metres


@dataclass(frozen=True)
class Camera:
    eye: Array  # x, y, z in metres
    target: Array  # what the mouse turns the scene about
    up: Array
    fov_degrees: float  # from the top of the picture to the bottom

    @property
    def distance(self) -> float:
        return float(np.linalg.norm(self.target - self.eye))

    @property
    def slope(self) -> float:
        """Half the picture's height, at a depth of 1."""
        return math.tan(math.radians(self.fov_degrees) / 2)

    @property
    def axes(self) -> Array:
        """Rows: rightwards, downwards and ahead."""
        ahead = (self.target - self.eye) / self.distance
        right = np.cross(ahead, self.up)
        right /= np.linalg.norm(right)
        return np.array([right, np.cross(ahead, right), ahead])

    def depths(self, xyz: Array) -> Array:
        depths: Array = (xyz - self.eye) @ self.axes[2]
        return depths

    def project(self, xyz: Array, size: tuple[int, int]) -> Array:
        """`[..., 2]` pixels from the top left, for points in front of the camera."""
        local = (xyz - self.eye) @ self.axes.T
        pixels: Array = local[..., :2] / local[..., 2:] * size[1] / (2 * self.slope)
        return pixels + np.divide(size, 2)

    def unproject(self, pixels: Array, depth: float, size: tuple[int, int]) -> Array:
        offsets = (pixels - np.divide(size, 2)) * 2 * self.slope / size[1]
        xyz: Array = self.eye + depth * (offsets @ self.axes[:2] + self.axes[2])
        return xyz


def aim(view: str, cloud: Array, landmarks: Array, aspect: float) -> Camera:
    """One of `VIEWS`. All but the driver's show most of `cloud` and all `landmarks`, both xyz."""
    x, _, z = np.eye(3)
    if view == "driver":
        return Camera(np.array([-2.0, 0, 0.8]), np.array([20.0, 0, -2.8]), z, 42)
    if view == "birdseye":
        return _fit(Camera(z, 0 * z, x, 12), cloud, landmarks, aspect)
    return _fit(Camera(np.array([-1, -0.3, 0.56]), 0 * z, z, 38), cloud, landmarks, aspect)


def _fit(camera: Camera, cloud: Array, landmarks: Array, aspect: float) -> Camera:
    """Slide `camera`, without turning it, until the sides of its view touch what it must show."""
    slopes = np.array([aspect, 1]) * camera.slope / MARGIN
    local = np.vstack([landmarks, cloud]) @ camera.axes.T
    if not len(local):
        local = np.zeros((1, 3))
    # How far out each point lies, measured from each side of a view that starts at the origin.
    beyond = np.array([local[:, :2], -local[:, :2]]) - local[:, 2:] * slopes
    most = np.quantile(beyond, 1 - STRAYS, axis=1)
    high, low = np.maximum(most, beyond[:, : len(landmarks)].max(axis=1, initial=-np.inf))
    middle = float(np.median(local[:, 2]))
    depth = min(*(-(high + low) / (2 * slopes)), middle - LEAST_DISTANCE)
    eye, target = (np.array([*(high - low) / 2, d]) @ camera.axes for d in (depth, middle))
    return Camera(eye, target, camera.up, camera.fov_degrees)
