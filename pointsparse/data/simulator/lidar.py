"""The simulated sensor: 64 beams, spaced like those of the Velodyne HDL-64E on KITTI's car."""

import math

import numpy as np

from pointsparse.data.simulator.solids import BOX, CYLINDER, Ground
from pointsparse.kernels import Array
from pointsparse.kernels.cpu.jit import serial

ELEVATIONS = np.radians(np.append(np.linspace(2, -8.33, 32), np.linspace(-8.83, -24.33, 32)))
AZIMUTH_STEP = math.radians(0.18)
MAX_RANGE = 100.0
RANGE_NOISE = 0.015  # metres, one standard deviation
DROPOUT = 0.03


def scan(solids: Array, ground: Ground, field_of_view: float, rng: np.random.Generator) -> Array:
    """float32 `[N, 4]` first returns, within `field_of_view` radians about +x."""
    azimuths = np.arange(-field_of_view / 2, field_of_view / 2, AZIMUTH_STEP)
    azimuths += rng.uniform(0, AZIMUTH_STEP)
    flat, rise = np.cos(ELEVATIONS), np.tile(np.sin(ELEVATIONS), (len(azimuths), 1))
    rays = np.stack([np.outer(np.cos(azimuths), flat), np.outer(np.sin(azimuths), flat), rise], -1)

    descent = ground.slope_x * rays[..., 0] + ground.slope_y * rays[..., 1] - rays[..., 2]
    distance = np.minimum(-ground.height / np.maximum(descent, 1e-9), MAX_RANGE)
    reflectance = np.full(distance.shape, ground.reflectance)
    _cast(solids, azimuths, rays, rng.random(distance.shape), distance, reflectance)

    # Dark surfaces fade first with distance.
    reach = MAX_RANGE * np.sqrt(np.minimum(0.3 + 2 * reflectance, 1))
    seen = (distance < reach) & (rng.random(distance.shape) > DROPOUT)
    noise = rng.standard_normal((2, int(seen.sum())))
    xyz = rays.reshape(-1, 3).compress(seen.ravel(), axis=0)
    xyz *= (distance[seen] + RANGE_NOISE * noise[0])[:, None]
    intensity = np.clip(reflectance[seen] + 0.05 * noise[1], 0, 1)
    return np.column_stack([xyz, intensity]).astype(np.float32)


@serial
def _cast(
    solids: Array, azimuths: Array, rays: Array, luck: Array, distance: Array, reflectance: Array
) -> None:
    """Shorten each ray to the nearest solid that stops it."""
    cosines, sines = np.cos(azimuths), np.sin(azimuths)
    for number in range(len(solids)):
        shape, x, y, z, length, width, height, yaw, pitch, shine, porosity = solids[number]
        pose = (math.cos(yaw), math.sin(yaw), math.cos(pitch), math.sin(pitch))
        scale = (2 / length, 2 / width, 2 / height)
        origin = _to_unit_frame(-x, -y, -z, pose, scale)
        away, bearing = math.hypot(x, y), math.atan2(y, x)
        radius = math.hypot(length + abs(pose[3]) * height, width) / 2
        least_cosine = math.sqrt(1 - (radius / away) ** 2) if away > radius else -1.0
        ahead, aside = math.cos(bearing), math.sin(bearing)
        for column in range(len(azimuths)):
            if cosines[column] * ahead + sines[column] * aside < least_cosine:
                continue
            for beam in range(rays.shape[1]):
                dx, dy, dz = rays[column, beam, 0], rays[column, beam, 1], rays[column, beam, 2]
                entry = _entry(shape, origin, _to_unit_frame(dx, dy, dz, pose, scale))
                # One draw per ray, shifted for each solid, decides whether it slips through.
                if entry < distance[column, beam] and (
                    (luck[column, beam] + 0.618 * number) % 1 >= porosity
                ):
                    distance[column, beam], reflectance[column, beam] = entry, shine


@serial
def _to_unit_frame(
    x: float, y: float, z: float, pose: tuple[float, ...], scale: tuple[float, ...]
) -> tuple[float, float, float]:
    x, y = x * pose[0] + y * pose[1], y * pose[0] - x * pose[1]
    x, z = x * pose[2] - z * pose[3], z * pose[2] + x * pose[3]
    return x * scale[0], y * scale[1], z * scale[2]


@serial
def _entry(shape: float, origin: tuple[float, ...], ray: tuple[float, ...]) -> float:
    """Where a ray enters the unit cube, cylinder or sphere; infinity if it misses."""
    round_axes = 0 if shape == BOX else 2 if shape == CYLINDER else 3
    near, far = -math.inf, math.inf
    if round_axes:
        a, b, c = 0.0, 0.0, -1.0
        for axis in range(round_axes):
            a, b, c = a + ray[axis] ** 2, b + ray[axis] * origin[axis], c + origin[axis] ** 2
        if b * b <= a * c:
            return math.inf
        root = math.sqrt(b * b - a * c)
        near, far = (-b - root) / a, (-b + root) / a
    for axis in range(round_axes, 3):
        first, second = (-1 - origin[axis]) / ray[axis], (1 - origin[axis]) / ray[axis]
        near, far = max(near, min(first, second)), min(far, max(first, second))
    return near if 0 < near < far else math.inf
