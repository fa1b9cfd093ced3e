"""Look inside a detector: its activations, its boxes, and the voxels that a box came from.

With window=false, or with no display, each frame gets a <stem>.<layer>.png, .ply and .npz.

  layer   a stage's name, or all
  color   norm, pca, or a channel's number
  view    chase, birdseye or driver
  why     a detection's number, from 0 for the best
  frames  how many frames to draw

Examples:
  pointsparse visualize checkpoint=runs/a/last.safetensors input=scan.bin
  pointsparse visualize checkpoint=runs/a/last.safetensors input=scans layer=all window=false
  pointsparse visualize checkpoint=runs/a/last.safetensors dataset=simulated why=0
  pointsparse visualize dataset=kitti dataset.root=data/kitti augmented=true
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path

from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import RUN_CONFIG, Request
from pointsparse.commands.datasets import DatasetSettings
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console, track
from pointsparse.data.augmentation import Augmentation
from pointsparse.data.frame import Frame
from pointsparse.data.loader import Loader
from pointsparse.data.names import Naming
from pointsparse.data.placed import place
from pointsparse.data.points import check_scan, find_scans
from pointsparse.data.sensor import MOUNT_KEYS
from pointsparse.errors import InputError, fraction, require
from pointsparse.files import write_atomically
from pointsparse.viz.camera import VIEWS
from pointsparse.viz.canvas import NoDisplayError
from pointsparse.viz.colours import MODES
from pointsparse.viz.export import to_npz, to_ply
from pointsparse.viz.pictures import Shot, open_canvas, sheet
from pointsparse.viz.plan import to_png
from pointsparse.viz.scans import read_frame
from pointsparse.viz.scene import Inspection, Scene, stages_of
from pointsparse.viz.window import Browser, Choice, open_window

ALL = "all"
DATASET_FRAMES = 4  # written of a dataset, unless frames= says otherwise


@dataclass
class Settings(CommonSettings):
    checkpoint: Path | None = None
    input: Path | None = None
    layer: str | None = None  # by default voxels, or points if there is no checkpoint
    window: bool = True
    color: str = "norm"
    view: str = VIEWS[0]
    why: int | None = None
    score_threshold: float | None = None  # by default, the checkpoint's
    frames: int | None = None
    augmented: bool = False
    seed: int = 0
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    augment: Augmentation = field(default_factory=Augmentation)


@dataclass(frozen=True)
class Source:
    stems: Sequence[str]
    read: Callable[[int], tuple[Frame, str]]  # a frame, and what to call it


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    check(request)
    settings.choose_threads()
    detector = settings.load_detector(settings.checkpoint) if settings.checkpoint else None
    if detector and settings.checkpoint:
        detector = settings.dataset.adopt(detector, request).for_placed_scans()
        settings.dataset.recall(settings.checkpoint.with_name(RUN_CONFIG))
    stages = stages_of(detector)
    layer = settings.layer or ("voxels" if detector else "points")
    expected = f"{ALL} or one of {', '.join(stages)}" if detector else "points without checkpoint="
    require(layer in (ALL, *stages), "layer", layer, expected)
    source = _open_source(settings)

    def inspect(index: int, fetch: Sequence[str] = stages) -> Inspection:
        return Inspection(*source.read(index), detector, fetch, settings.score_threshold)

    if settings.window:
        try:
            with open_window() as canvas:
                console.print("In the window, H lists the keys and Q quits.")
                first = stages[0] if layer == ALL else layer
                choice = Choice(first, _colouring(settings), settings.view, settings.why)
                browser = Browser(inspect, len(source.stems[: settings.frames]), stages)
                browser.run(canvas, choice)
            if settings.output is None:
                return
        except NoDisplayError:
            console.print("There is no display to open a window on, so files are written instead.")
    layers = stages if layer == ALL else [layer]
    _write(settings, source.stems, layers, lambda index: inspect(index, layers))


def check(request: Request[Settings]) -> None:
    settings = request.settings
    asked = settings.checkpoint or settings.input or settings.augmented
    if not (asked or "dataset.kind" in request.typed):
        raise InputError("give checkpoint=FILE, and input= with scans or else a dataset=")
    require(settings.view in VIEWS, "view", settings.view, " or ".join(VIEWS))
    known = settings.color in MODES or settings.color.isdecimal()
    require(known, "color", settings.color, f"{', '.join(MODES)} or a channel's number")
    require(settings.frames is None or settings.frames > 0, "frames", settings.frames, "1 or more")
    require(settings.seed >= 0, "seed", settings.seed, "0 or more")
    settings.augment.check()
    if settings.score_threshold is not None:
        fraction("score_threshold", settings.score_threshold)
    if settings.why is not None:
        require(settings.why >= 0, "why", settings.why, "a detection's number, from 0")
        request.refuse(["layer", "color"], "has no effect on why=, which colours the voxels")
    if settings.checkpoint is None:
        request.refuse(["why", "score_threshold"], "needs checkpoint=")
    else:
        request.refuse(["dataset.classes"], "is the checkpoint's")
    if settings.input is not None:
        keys = (f.name for f in fields(DatasetSettings) if f.name not in MOUNT_KEYS)
        request.refuse([*(f"dataset.{k}" for k in keys), "augmented"], "has no effect on input=")
    if not settings.augmented:
        request.refuse(
            ["augment", "seed", "dataset.objects", "dataset.train_split"], "needs augmented=true"
        )
    request.refuse(["dataset.range", "dataset.voxel_size"], "is the checkpoint's")
    settings.dataset.refuse_unused(request)


def _colouring(settings: Settings) -> str | int:
    return settings.color if settings.color in MODES else int(settings.color)


def _open_source(settings: Settings) -> Source:
    data = settings.dataset
    if settings.input is not None:
        scans, mount = find_scans(settings.input), data.mount()
        for scan in scans:
            check_scan(scan, mount.columns)

        def read(index: int) -> tuple[Frame, str]:
            frame = place(
                read_frame(scans[index], mount), mount, Naming(data.classes, data.class_map)
            )
            return frame, scans[index].name

        return Source([scan.stem for scan in scans], read)
    if not settings.augmented:
        dataset = data.open(data.split)
        stems = [frame.replace("/", "-") for frame in dataset.ids]  # as in scene/frame
        return Source(stems, lambda i: (dataset[i], f"{data.kind} frame {dataset.ids[i]}"))

    dataset = data.open_labelled("train_split")
    held_out = data.open_labelled("split") if data.objects else None
    bank = data.object_bank(settings.augment, dataset, held_out)
    loader = Loader(dataset, settings.augment, bank, 1, settings.seed)

    def sample(position: int) -> tuple[Frame, str]:
        (frame,) = loader.batch(position)
        return frame, f"{data.kind} frame {frame.id}, augmented"

    return Source([f"augmented-{position:06d}" for position in range(len(dataset.ids))], sample)


def _write(
    settings: Settings,
    all_stems: Sequence[str],
    layers: Sequence[str],
    inspect: Callable[[int], Inspection],
) -> None:
    stems = all_stems[: settings.frames or (None if settings.input else DATASET_FRAMES)]
    names = layers if settings.why is None else [f"why-{settings.why}"]
    endings = [f"{name}.{suffix}" for name in names for suffix in ("png", "ply", "npz")]
    endings += [f"{ALL}.png"] * (settings.layer == ALL)
    files = [f"{stem}.{ending}" for stem in stems for ending in endings]
    folder = None
    drawn: list[str] = []
    with open_canvas() as canvas:
        for index, stem in enumerate(track(stems, "drawing")):
            inspection = inspect(index)
            last_chance = stem == stems[-1] and not drawn
            if (
                settings.why is not None
                and settings.why >= len(inspection.found)
                and not last_chance
            ):
                console.print(f"{stem} has no detection {settings.why}, so it is left out.")
                continue
            scenes = _scenes(settings, inspection, layers)
            drawn.append(stem)
            # Only now, so that a request that the first frame cannot meet leaves nothing behind.
            folder = folder or settings.claim_output("visualize", files)
            thumbnails = []
            for name, scene in zip(names, scenes, strict=True):
                shot = Shot.take(canvas, scene, settings.view)
                write_atomically(folder / f"{stem}.{name}.png", to_png(shot.picture()))
                write_atomically(folder / f"{stem}.{name}.ply", to_ply(scene))
                write_atomically(folder / f"{stem}.{name}.npz", to_npz(scene))
                if settings.layer == ALL:
                    thumbnails.append(shot.thumbnail())
            if thumbnails:
                write_atomically(folder / f"{stem}.{ALL}.png", to_png(sheet(thumbnails, scene)))
    assert folder is not None
    shown = f"{drawn[0]}.{ALL if settings.layer == ALL else names[0]}.png"
    more = "; frames= draws more" if len(stems) < len(all_stems) else ""
    console.print(
        f"Drew {len(drawn)} of {len(all_stems)} frames{more}.\n"
        f"Wrote {folder / shown} and {len(drawn) * len(endings) - 1} files beside it."
    )


def _scenes(settings: Settings, inspection: Inspection, layers: Sequence[str]) -> list[Scene]:
    if settings.why is not None:
        return [inspection.explain(settings.why)]
    colouring = _colouring(settings)
    if isinstance(colouring, int):
        channels = max(inspection.sites(layer).features.shape[1] for layer in layers)
        require(colouring < channels, "color", colouring, f"a channel from 0 to {channels - 1}")
    return [inspection.show(layer, colouring) for layer in layers]
