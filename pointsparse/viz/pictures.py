"""Finished pictures of a scene, and the sheet that sets several side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image, ImageOps

from pointsparse.viz.camera import Camera
from pointsparse.viz.canvas import Canvas
from pointsparse.viz.overlay import BAR_HEIGHT, PANEL, Overlay
from pointsparse.viz.scene import Scene

SIZE = (1440, 744)  # above the caption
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
        image = _with_bar(image.reduce(OVERSAMPLING))
        overlay = Overlay(image, 1)
        overlay.caption(self.scene)
        overlay.source(self.scene)
        return image

    def thumbnail(self) -> Image.Image:
        """Half as wide, with a caption of the same size and no tags."""
        image = self.bare.reduce(2)
        Overlay(image, OVERSAMPLING).boxes(self.scene, self.camera, weight=1)
        image = _with_bar(image.reduce(OVERSAMPLING))
        Overlay(image, 1).caption(self.scene)
        return image


def sheet(thumbnails: Sequence[Image.Image], scene: Scene) -> Image.Image:
    """In reading order, over a bar that names the frame of `scene`."""
    columns = math.isqrt(len(thumbnails))
    rows = math.ceil(len(thumbnails) / columns)
    width, height = (side + GUTTER for side in thumbnails[0].size)
    page = _with_bar(Image.new("RGB", (columns * width - GUTTER, rows * height), PANEL))
    for index, thumbnail in enumerate(thumbnails):
        page.paste(thumbnail, (index % columns * width, index // columns * height))
    Overlay(page, 1).source(scene)
    return page


def _with_bar(image: Image.Image) -> Image.Image:
    return ImageOps.expand(image, (0, 0, 0, BAR_HEIGHT), PANEL)
