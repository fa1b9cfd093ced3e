"""Convert an OpenPCDet checkpoint of SECOND or PointPillars into imported.safetensors.

It needs no PyTorch, and runs no code from the file. config= is the model's OpenPCDet YAML; without
it, the published KITTI settings are taken. model= is voxelnet (SECOND) or pointpillars, and by
default is told from the file.

Examples:
  pointsparse import-checkpoint input=second_7862.pth model=voxelnet output=runs/second
  pointsparse import-checkpoint input=mine.pth config=tools/cfgs/custom_models/pointpillar.yaml
"""

from dataclasses import dataclass
from pathlib import Path

from pointsparse.commands import train
from pointsparse.commands.common import CommonSettings
from pointsparse.commands.config import Request, read_request
from pointsparse.commands.spelling import Spelling
from pointsparse.console import console
from pointsparse.errors import InputError, require
from pointsparse.models.checkpoint import Checkpoint
from pointsparse.models.detector import Detector
from pointsparse.models.openpcdet.config import (
    MAX_VOXELS,
    MODELS,
    POINT_VALUES,
    Blueprint,
    read_blueprint,
)
from pointsparse.models.openpcdet.pth import read_state
from pointsparse.models.openpcdet.weights import load_weights, model_of

IMPORTED = "imported.safetensors"


@dataclass
class Settings(CommonSettings):
    input: Path | None = None
    model: str | None = None
    config: Path | None = None


def run(request: Request[Settings], spelling: Spelling) -> None:
    settings = request.settings
    settings.choose_threads()
    if settings.input is None:
        raise InputError("give input=FILE.pth, an OpenPCDet checkpoint")
    kinds = list(MODELS.values())
    require(settings.model in (None, *kinds), "model", settings.model, " or ".join(kinds))
    state = read_state(settings.input)
    if (kind := model_of(state) or settings.model) is None:
        raise InputError(f"{settings.input}: it holds neither SECOND's weights nor PointPillars'")
    require(settings.model in (None, kind), "model", settings.model, f"{kind} for this file")
    blueprint = read_blueprint(settings.config) if settings.config else _published(kind)
    if (described := blueprint.detector.settings["kind"]) != kind:
        raise InputError(f"{settings.config} describes {described}, but the weights are {kind}'s")
    try:
        detector = load_weights(blueprint, state)
    except InputError as problems:
        raise InputError(
            f"{settings.input} does not fit {settings.config or 'the published ' + kind}: "
            f"{problems}. Give config= the OpenPCDet YAML that it was trained with."
        ) from None
    path = settings.claim_output("import-checkpoint", [IMPORTED]) / IMPORTED
    Checkpoint(detector).save(path)
    sensor = detector.sensor.settings()
    console.print(
        f"Imported {kind} for {', '.join(detector.classes)}, with range {sensor['range']} and "
        f"voxels of {sensor['voxel_size']}, from {settings.config or 'the published settings'}."
        f"\nNext:\n  {spelling.command('detect', f'checkpoint={path}', 'input=scan.bin')}"
    )


def _published(kind: str) -> Blueprint:
    words = ["dataset=kitti", f"model={kind}", f"model.encoder.max_voxels={MAX_VOXELS}"]
    preset = read_request("train", train.Settings, words).settings
    detector = Detector(preset.dataset.sensor(), preset.model)
    return Blueprint(detector, POINT_VALUES, detector.classes)
