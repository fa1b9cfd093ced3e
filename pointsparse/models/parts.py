"""The table from a `kind` in a configuration or checkpoint to the part that it names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pointsparse.errors import InputError, require
from pointsparse.models.anchor_head import AnchorHead
from pointsparse.models.backbones import NoBackbone, SecondBackbone
from pointsparse.models.encoders import MeanEncoder, OffsetEncoder, PillarEncoder
from pointsparse.models.necks import PyramidNeck

MODELS = ("voxelnet", "pointpillars")
PARTS: dict[str, dict[str, Callable[..., Any]]] = {
    "encoder": {"mean": MeanEncoder, "offset": OffsetEncoder, "pillar": PillarEncoder},
    "backbone": {"second": SecondBackbone, "none": NoBackbone},
    "neck": {"pyramid": PyramidNeck},
    "head": {"anchor": AnchorHead},
}


def build_part(role: str, model: Mapping[str, Any], *derived: Any) -> Any:
    """Positional arguments are `derived` from earlier parts; keyword-only ones are its settings."""
    require(isinstance(model[role], Mapping), f"model.{role}", model[role], "a group of settings")
    settings = dict(model[role])
    kind = settings.pop("kind", None)
    require(kind in list(PARTS[role]), f"model.{role}.kind", kind, " or ".join(PARTS[role]))
    part = PARTS[role][kind]
    try:
        inspect.signature(part).bind(*derived, **settings)
    except TypeError as error:
        raise InputError(f"model.{role} of kind {kind}: {error}; mend that key") from None
    return part(*derived, **settings)
