"""The weights that a run starts from: new ones, its own last, or another run's."""

from dataclasses import replace
from pathlib import Path

from pointsparse.commands.config import flatten
from pointsparse.commands.train_settings import Settings
from pointsparse.console import console
from pointsparse.errors import InputError
from pointsparse.models.checkpoint import Checkpoint
from pointsparse.models.detector import Detector
from pointsparse.training.loop import LAST, Progress


def starting_point(settings: Settings) -> Checkpoint:
    detector = Detector(settings.dataset.sensor(), settings.model)
    if settings.resume is not None:
        return _resumed(detector, settings.resume / LAST, resumes_in_place(settings))
    detector.initialize(settings.seed)
    if settings.init is not None:
        _take_weights(detector, Checkpoint.read(settings.init).detector, settings.init)
    return Checkpoint(detector)


def resumes_in_place(settings: Settings) -> bool:
    resume, output = settings.resume, settings.output
    return resume is not None and (output is None or output.resolve() == resume.resolve())


def _resumed(described: Detector, path: Path, in_place: bool) -> Checkpoint:
    saved = Checkpoint.read(path)
    if _keys(saved.detector) != _keys(described):
        raise InputError(
            "a resumed run keeps its model, classes, range, voxel size and other sensor keys; "
            f"to change them, start a new run with init={path}"
        )
    Progress.check(saved.progress, path)
    # A new folder has no best checkpoint to beat.
    progress = {key: value for key, value in saved.progress.items() if key != "best" or in_place}
    return replace(saved, progress=progress)


def _take_weights(detector: Detector, source: Detector, path: Path) -> None:
    """All but what depends on the data: the head, and the layer that reads a column of the grid."""
    mine, theirs = detector.state_dict(), source.state_dict()
    fresh, reasons = [], []
    kind = source.settings["head"]["kind"]
    if source.classes != detector.classes or kind != detector.settings["head"]["kind"]:
        fresh += [name for name in mine | theirs if name.startswith(("head.", "refiner."))]
        reasons.append(f"the head, as it was for {', '.join(source.classes)} (kind {kind})")
    if source.backbone.bev_channels != detector.backbone.bev_channels:
        fresh.append(next(name for name in mine if name.startswith("neck.")))
        reasons.append("the neck's first layer, as the grid has another height")
    kept = {name: value for name, value in theirs.items() if name not in fresh}
    try:
        detector.set_state_dict(kept | {name: mine[name] for name in fresh if name in mine})
    except ValueError as error:
        raise InputError(
            f"init={path} does not fit this model: {error}. Give model={source.settings['kind']}, "
            "with the recipe= and model keys that it was trained with."
        ) from None
    if reasons:
        console.print(f"Kept the backbone of {path}, and reset {'; and '.join(reasons)}.")
    before, now = _keys(source), _keys(detector)
    for key in before if source.classes == detector.classes else ():
        if now.get(key, before[key]) != before[key]:
            console.print(
                f"Warning: {key} is {now[key]}, but init= was trained with {before[key]}."
            )


def _keys(detector: Detector) -> dict[str, object]:
    return flatten({"dataset": detector.sensor.settings(), "model": detector.settings})
