"""What simulated scenes are made of."""

from typing import NamedTuple

BOX, CYLINDER, ELLIPSOID = 0, 1, 2


class Solid(NamedTuple):
    """A shape filling a box of this centre and size. Cylinders stand upright before `pitch`."""

    shape: int
    x: float
    y: float
    z: float
    length: float
    width: float
    height: float
    yaw: float = 0.0
    pitch: float = 0.0  # positive leans the top forward
    reflectance: float = 0.3
    porosity: float = 0.0  # the share of rays that pass through, as with glass or leaves


class Ground(NamedTuple):
    """The plane `z = height + slope_x * x + slope_y * y`."""

    height: float
    slope_x: float
    slope_y: float
    reflectance: float

    def level(self, x: float, y: float) -> float:
        return self.height + self.slope_x * x + self.slope_y * y
