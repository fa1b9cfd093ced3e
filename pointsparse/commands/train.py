"""Train a detector.

Examples:
  pointsparse train model=voxelnet
  pointsparse train dataset=kitti dataset.root=data/kitti recipe=quick train.minutes=20
  pointsparse train dataset=kitti dataset.root=data/kitti train.epochs=80 output=runs/second
  pointsparse train config=runs/check/suggested.yaml model=compact train.minutes=10
  pointsparse train resume=runs/second
  pointsparse train device=cuda precision=tf32 ranks=4 train.batch_size=16
  pointsparse train dataset=kitti dataset.root=data/other init=runs/second/last.safetensors
"""

import logging
from dataclasses import asdict
from pathlib import Path

from pointsparse.checking.findings import can_learn
from pointsparse.checking.survey import spread
from pointsparse.commands.config import RUN_CONFIG, Request, to_yaml
from pointsparse.commands.datasets import OWN_KEYS, DatasetSettings
from pointsparse.commands.launcher import become_job
from pointsparse.commands.spelling import Spelling
from pointsparse.commands.starting_point import resumes_in_place, starting_point
from pointsparse.commands.train_settings import Settings as Settings
from pointsparse.commands.train_settings import (
    data_warnings,
    needs_suggestions,
    suggest,
    take_survey,
    with_suggestions,
)
from pointsparse.console import console
from pointsparse.core.ranks import Ranks, world
from pointsparse.data.folder.splits import LISTS
from pointsparse.data.frame import ScanFiles
from pointsparse.data.loader import Loader
from pointsparse.data.pasting import ObjectBank
from pointsparse.data.placed import Placed
from pointsparse.data.profile import Profile
from pointsparse.errors import InputError, require
from pointsparse.evaluation.scoring import METRICS
from pointsparse.evaluation.tables import format_scores
from pointsparse.files import write_atomically
from pointsparse.kernels.cpu.jit import get_num_threads
from pointsparse.models.detector import Detector
from pointsparse.training.loop import BEST, LAST, Trainer, Validation

EXAMPLE_SCAN = "simulated.bin"
MAX_LOCAL_RANKS = 256
CHECKED_FRAMES = (16, 512)  # at first, and then if those have nothing to learn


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
    settings.dataset.refuse_unused(request)
    if not needs_suggestions(request):
        _check_model(request)


def run(request: Request[Settings], spelling: Spelling) -> None:
    check(request)
    ranks = _join_ranks(request, spelling)
    settings = (_completed(request) if needs_suggestions(request) else request).settings
    with settings.locks:
        _train(settings, ranks, spelling)


def _train(settings: Settings, ranks: Ranks, spelling: Spelling) -> None:
    if settings.resume and resumes_in_place(settings) and ranks.leads:
        settings.lock(settings.resume)  # before its checkpoint is read, so that it is the latest
    device = settings.choose_hardware(ranks)
    if settings.nccl:
        require(device != "cpu", "nccl", "true", "false on a CPU")
        ranks.use_nccl()
    start = starting_point(settings)
    detector = start.detector.to(device).set_precision(settings.precision)
    if settings.resume:
        settings.dataset.keep_split_of(settings.resume)
    elif settings.config:
        settings.dataset.recall(settings.config)
    train_set, val_set = settings.dataset.open_splits()
    shared = len(set(train_set.ids) & set(val_set.ids))
    bank = settings.dataset.object_bank(settings.augment, train_set, None if shared else val_set)
    if not settings.resume:
        _check_data(settings, train_set, bank)
        some = spread(len(train_set.ids), CHECKED_FRAMES[0])
        detector.trained_on = Profile.of([train_set[i].points for i in some], detector.sensor)
    batch_size = settings.train.batch_size
    loader = Loader(train_set, settings.augment, bank, batch_size, settings.seed, ranks)
    trainer = Trainer(
        start, loader, settings.train, Validation(val_set, settings.eval.iou, not shared)
    )

    ranks.gather(None)  # every rank has passed its checks before anything is written
    folder = ranks.gather(_open_folder(settings, train_set, val_set) if ranks.leads else Path())[0]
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
        resuming = spelling.command("train", f"resume={folder}", *settings.plugin_words())
        console.print(f"To continue: {resuming}")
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


def _open_folder(settings: Settings, train_set: Placed, val_set: Placed) -> Path:
    folder = settings.resume if resumes_in_place(settings) else None
    folder = folder or settings.claim_output(
        "train", [RUN_CONFIG, LAST, BEST, METRICS, EXAMPLE_SCAN, LISTS]
    )
    settings.dataset.save_splits(folder, train_set, val_set)
    unsaved = ("output", "config", "resume", "plugins")
    saved = {key: value for key, value in asdict(settings).items() if key not in unsaved}
    write_atomically(folder / RUN_CONFIG, to_yaml(saved).encode())
    return folder


def _check_model(request: Request[Settings]) -> None:
    settings = request.settings
    settings.eval.check(Detector(settings.dataset.sensor(), settings.model).classes)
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


def _completed(request: Request[Settings]) -> Request[Settings]:
    """With what check-data would suggest for the keys that were not given."""
    tree = suggest(request, take_survey(*request.settings.dataset.open_splits()))
    taken = (f"{k}={v}" for k, v in tree["dataset"].items() if not request.gives(f"dataset.{k}"))
    console.print(f"Taken from the data: {', '.join(taken) or 'the anchors'}")
    _check_model(completed := with_suggestions(request, tree))
    return completed


def _check_data(settings: Settings, train_set: Placed, bank: ObjectBank | None) -> None:
    """The cheap part of check-data."""
    for most in CHECKED_FRAMES:
        survey = take_survey(train_set, None, most)
        if learnable := can_learn(survey, settings.dataset.sensor()):
            break
    for warning in data_warnings(survey, settings) if settings.dataset.kind != "simulated" else ():
        console.print(f"Warning: in a sample of the train frames, {warning}.")
    if not learnable and not (bank and settings.dataset.objects and any(bank.objects.values())):
        raise InputError(
            f"nothing can be learnt: no train label of {', '.join(settings.dataset.classes)} is in "
            "dataset.range and holds points; check-data, with the same keys, shows why"
        )


def _next_commands(
    settings: Settings, folder: Path, val_set: Placed, spelling: Spelling
) -> list[str]:
    data, usual, kind = asdict(settings.dataset), asdict(DatasetSettings()), settings.dataset.kind
    keys = (key for key in ("root", "split", *OWN_KEYS.get(kind, ())) if key != "train_frames")
    choice = [f"dataset.{key}={data[key]}" for key in keys if data[key] != usual[key]]
    choice += [f"eval.iou.{name}={limit}" for name, limit in settings.eval.iou.items()]
    model = f"checkpoint={folder / LAST}", *settings.plugin_words()
    if isinstance(val_set.source, ScanFiles):
        scan = val_set.source.scan_path(0)
    elif kind == "simulated":
        scan = folder / EXAMPLE_SCAN
        write_atomically(scan, val_set.source[0].points.astype("<f4").tobytes())
    else:
        scan = Path("SCAN")
    real = ("dataset=kitti", "dataset.root=data/kitti", "recipe=quick", "train.minutes=20")
    further = spelling.command("train", *real) + "  # real scans, once you have KITTI there"
    return [
        spelling.command("detect", *model, f"input={scan}"),
        spelling.command("visualize", *model, f"input={scan}", "layer=all"),
        spelling.command("eval", *model, f"dataset={kind}", *choice),
        spelling.program("tensorboard", "--logdir", str(folder)),
        *[further] * (kind == "simulated"),
    ]
