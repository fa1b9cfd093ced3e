"""Train a detector.

Examples:
  pointsparse train model=voxelnet
  pointsparse train dataset=kitti dataset.root=data/kitti recipe=quick train.minutes=20
  pointsparse train dataset=kitti dataset.root=data/kitti train.epochs=80 output=runs/second
  pointsparse train resume=runs/second
  pointsparse train device=cuda precision=tf32 ranks=4 train.batch_size=16
  pointsparse train dataset=kitti dataset.root=data/other init=runs/second/last.safetensors
"""

import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import RUN_CONFIG, Request, flatten, to_yaml
from pointsparse.commands.datasets import DatasetSettings, EvalSettings
from pointsparse.commands.launcher import become_job
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console
from pointsparse.core.ranks import Ranks, world
from pointsparse.data.augmentation import Augmentation
from pointsparse.data.frame import Dataset
from pointsparse.data.kitti.dataset import KittiDataset
from pointsparse.data.loader import Loader
from pointsparse.errors import InputError, require
from pointsparse.evaluation.scoring import METRICS
from pointsparse.evaluation.tables import format_scores
from pointsparse.files import write_atomically
from pointsparse.kernels.cpu.jit import get_num_threads
from pointsparse.models.checkpoint import Checkpoint
from pointsparse.models.detector import Detector
from pointsparse.training.loop import BEST, LAST, Progress, Trainer, Validation
from pointsparse.training.settings import TrainSettings

EXAMPLE_SCAN = "simulated.bin"
MAX_LOCAL_RANKS = 256


@dataclass
class Settings(CommonSettings):
    config: Path | None = None
    resume: Path | None = None
    init: Path | None = None
    ranks: int = 1  # processes to start on this machine
    nccl: bool = False
    seed: int = 0
    recipe: str = "quick"
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    model: dict[str, Any] = field(default_factory=dict)
    train: TrainSettings = field(default_factory=TrainSettings)
    augment: Augmentation = field(default_factory=Augmentation)
    eval: EvalSettings = field(default_factory=EvalSettings)


def check(request: Request[Settings]) -> None:
    """Whatever can be checked without the data. A multirun calls this for every job first."""
    settings = request.settings
    require(settings.seed >= 0, "seed", settings.seed, "0 or more")
    settings.train.check()
    settings.augment.check()
    if request.typed.get("resume") and request.typed.get("init"):
        raise InputError("give resume= to continue a run or init= to start a new one, not both")
    asked = settings.ranks
    require(1 <= asked <= MAX_LOCAL_RANKS, "ranks", asked, f"from 1 to {MAX_LOCAL_RANKS}")
    settings.eval.check(Detector(settings.dataset.sensor(), settings.model).classes)
    _refuse_unused(request)


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    check(request)
    ranks = _join_ranks(request, spelling)
    if settings.resume and _in_place(settings) and ranks.leads:
        settings.lock(settings.resume)  # before its checkpoint is read, so that it is the latest
    device = settings.choose_hardware(ranks)
    if settings.nccl:
        require(device != "cpu", "nccl", "true", "false on a CPU")
        ranks.use_nccl()
    start = _starting_point(settings)
    detector = start.detector.to(device).set_precision(settings.precision)
    train_set, val_set = map(settings.dataset.open_labelled, ("train_split", "split"))
    shared = len(set(train_set.ids) & set(val_set.ids))
    bank = settings.dataset.object_bank(settings.augment, train_set, None if shared else val_set)
    batch_size = settings.train.batch_size
    loader = Loader(train_set, settings.augment, bank, batch_size, settings.seed, ranks)
    trainer = Trainer(
        start, loader, settings.train, Validation(val_set, settings.eval.iou, not shared)
    )

    ranks.gather(None)  # every rank has passed its checks before anything is written
    folder = ranks.gather(_open_folder(settings) if ranks.leads else Path())[0]
    weights = sum(parameter.array.size for parameter in detector.parameters())
    console.print(
        f"Training {settings.model['kind']} ({settings.recipe}, {weights / 1e6:.2f} M weights) on "
        f"{len(train_set.ids)} {settings.dataset.kind} frames, "
        f"from step {trainer.progress.step} ({trainer.share_done():.0%} of the schedule)\n"
        f"device={device} ranks={ranks.size} threads={get_num_threads()} output={folder}"
    )
    if shared:
        console.print(
            f"Warning: {shared} of the scored frames are trained on, so the scores say nothing "
            f"about unseen data, and no {BEST} is written."
        )
    if batch_size < ranks.size:
        console.print(f"Warning: train.batch_size={batch_size} leaves some ranks without frames.")
    try:
        scores = trainer.run(folder)
    except KeyboardInterrupt:
        console.print(f"To continue: {spelling.command('train', f'resume={folder}')}")
        raise
    console.print(
        f"\n{LAST} (step {trainer.progress.step}) on {len(val_set.ids)} {settings.dataset.kind} "
        f"{settings.dataset.split} frames\n{format_scores(scores)}\n\nNext:"
    )
    for line in _next_commands(settings, folder, val_set, spelling) if ranks.leads else ():
        console.print(f"  {line}")


def _join_ranks(request: Request[Settings], spelling: Spelling) -> Ranks:
    """The job that this process is in. If it must start one, it does not return."""
    asked, ranks = request.settings.ranks, world()
    if ranks.size == 1 and asked > 1:
        become_job(asked, [*spelling.entry("train"), *request.words])
    fits = "ranks" not in request.typed or asked == ranks.size
    require(fits, "ranks", asked, f"left out, or the launcher's {ranks.size}")
    if not ranks.leads:
        console.quiet = True
        logging.getLogger("pointsparse").setLevel(logging.ERROR)
    return ranks


def _open_folder(settings: Settings) -> Path:
    folder = settings.resume if _in_place(settings) else None
    folder = folder or settings.claim_output(
        "train", [RUN_CONFIG, LAST, BEST, METRICS, EXAMPLE_SCAN]
    )
    saved = {k: v for k, v in asdict(settings).items() if k not in ("output", "config", "resume")}
    write_atomically(folder / RUN_CONFIG, to_yaml(saved).encode())
    return folder


def _refuse_unused(request: Request[Settings]) -> None:
    settings = request.settings
    settings.dataset.refuse_unused(request)
    tables = {
        "augment.paste": settings.augment.paste,
        "model.head.anchors": settings.model["head"].get("anchors", {}),
    }
    classes = settings.dataset.classes
    strays = [
        f"{key}.{name}" for key, table in tables.items() for name in table if name not in classes
    ]
    request.refuse([f"augment.clutter.{name}" for name in classes], "is in dataset.classes")
    if not settings.augment.occlusion:
        request.refuse(["augment.stretch"], "needs augment.occlusion=true")
    request.refuse(strays, f"is for a class that is not in dataset.classes, {classes}")


def _in_place(settings: Settings) -> bool:
    resume, output = settings.resume, settings.output
    return resume is not None and (output is None or output.resolve() == resume.resolve())


def _starting_point(settings: Settings) -> Checkpoint:
    detector = Detector(settings.dataset.sensor(), settings.model)
    if settings.resume is not None:
        saved = Checkpoint.read(settings.resume / LAST)
        same_sensor = saved.detector.sensor.settings() == detector.sensor.settings()
        if not same_sensor or saved.detector.settings != detector.settings:
            raise InputError(
                "a resumed run keeps its model, classes, range and voxel size; "
                f"to change them, start a new run with init={settings.resume / LAST}"
            )
        Progress.check(saved.progress, settings.resume / LAST)
        # A new folder has no best checkpoint to beat.
        progress = {k: v for k, v in saved.progress.items() if k != "best" or _in_place(settings)}
        return replace(saved, progress=progress)
    if settings.init is None:
        return Checkpoint(detector.initialize(settings.seed))
    source = Checkpoint.read(settings.init).detector
    expected = f"[{', '.join(source.classes)}], as in {settings.init}"
    require(source.classes == detector.classes, "dataset.classes", detector.classes, expected)
    try:
        detector.set_state_dict(source.state_dict())
    except ValueError as error:
        raise InputError(
            f"init={settings.init} does not fit this model: {error}. "
            "Give the recipe= and model keys that it was trained with."
        ) from None
    before, now = (
        flatten({"dataset": d.sensor.settings(), "model": d.settings}) for d in (source, detector)
    )
    for key in before:
        if now.get(key, before[key]) != before[key]:
            console.print(
                f"Warning: {key} is {now.get(key)}, but init= was trained with {before[key]}."
            )
    return Checkpoint(detector)


def _next_commands(
    settings: Settings, folder: Path, val_set: Dataset, spelling: Spelling
) -> list[str]:
    data, usual = asdict(settings.dataset), asdict(DatasetSettings())
    simulated = settings.dataset.kind == "simulated"
    keys = ("split", "seed", "val_frames", "view_degrees") if simulated else ("root", "split")
    choice = [f"dataset.{key}={data[key]}" for key in keys if data[key] != usual[key]]
    choice += [f"eval.iou.{name}={limit}" for name, limit in settings.eval.iou.items()]
    checkpoint = f"checkpoint={folder / LAST}"
    if isinstance(val_set, KittiDataset):
        scan, further = val_set.scan_path(0), []
    else:
        scan = folder / EXAMPLE_SCAN
        write_atomically(scan, val_set[0].points.astype("<f4").tobytes())
        real = ("dataset=kitti", "dataset.root=data/kitti", "recipe=quick", "train.minutes=20")
        further = [spelling.command("train", *real) + "  # real scans, once you have KITTI there"]
    return [
        spelling.command("detect", checkpoint, f"input={scan}"),
        spelling.command("visualize", checkpoint, f"input={scan}", "layer=all"),
        spelling.command("eval", checkpoint, f"dataset={settings.dataset.kind}", *choice),
        spelling.program("tensorboard", "--logdir", str(folder)),
        *further,
    ]
