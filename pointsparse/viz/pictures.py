"""Finished pictures of a scene, and the sheet that sets several side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from pointsparse.viz.camera import Camera
from pointsparse.viz.canvas import Canvas
from pointsparse.viz.overlay import BACKGROUND, Overlay
from pointsparse.viz.scene import Scene

SIZE = (1440, 810)
OVERSAMPLING = 2  # off screen, Open3D does not smooth edges
GUTTER = 6


def open_canvas() -> Canvas:
    return Canvas((SIZE[0] * OVERSAMPLING, SIZE[1] * OVERSAMPLING), point_size=2 * OVERSAMPLING)


@dataclass(frozen=True)
class Shot:
    scene: Scene
    camera: Camera
    bare: Image.Image

    @classmethod
    def take(cls, canvas: Canvas, scene: Scene, view: str) -> "Shot":
        canvas.show(scene)
        canvas.camera = camera = scene.camera(view, canvas.size)
        return cls(scene, camera, canvas.capture())

    def picture(self) -> Image.Image:
        image = self.bare.copy()
        overlay = Overlay(image, OVERSAMPLING)
        overlay.boxes(self.scene, self.camera)
        overlay.tags(self.scene, self.camera)
        overlay.caption(self.scene)
        return image.reduce(OVERSAMPLING)

    def thumbnail(self) -> Image.Image:
        """Half as wide, with lettering of the same size."""
        image = self.bare.reduce(2)
        overlay = Overlay(image, OVERSAMPLING)
        overlay.boxes(self.scene, self.camera, weight=1)
        overlay.caption(self.scene, with_source=False)
        return image.reduce(OVERSAMPLING)


def sheet(thumbnails: Sequence[Image.Image]) -> Image.Image:
    columns = math.isqrt(len(thumbnails))
    rows = math.ceil(len(thumbnails) / columns)
    width, height = (side + GUTTER for side in thumbnails[0].size)
    page = Image.new("RGB", (columns * width - GUTTER, rows * height - GUTTER), BACKGROUND)
    for index, thumbnail in enumerate(thumbnails):
        page.paste(thumbnail, (index % columns * width, index // columns * height))
    return page
