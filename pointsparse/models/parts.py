"""The table from a `kind` in a configuration or checkpoint to the part that it names."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from pointsparse.errors import InputError, require
from pointsparse.models.anchor_head import AnchorHead
from pointsparse.models.backbones import HalvingBackbone, NoBackbone, SecondBackbone
from pointsparse.models.encoders import MeanEncoder, OffsetEncoder, PillarEncoder, RayEncoder
from pointsparse.models.necks import PyramidNeck, UNetNeck
from pointsparse.models.site_head import SiteHead

MODELS = ("voxelnet", "pointpillars", "compact")
PARTS: dict[str, dict[str, Callable[..., Any]]] = {
    "encoder": {
        "mean": MeanEncoder,
        "offset": OffsetEncoder,
        "ray": RayEncoder,
        "pillar": PillarEncoder,
    },
    "backbone": {"second": SecondBackbone, "halving": HalvingBackbone, "none": NoBackbone},
    "neck": {"pyramid": PyramidNeck, "unet": UNetNeck},
    "head": {"anchor": AnchorHead, "site": SiteHead},
}
HEAD_OF_NECK = {"pyramid": "anchor", "unet": "site"}  # one reads every cell, the other only sites


def build_part(role: str, model: Mapping[str, Any], *derived: Any) -> Any:
    """Positional arguments are `derived` from earlier parts; keyword-only ones are its settings."""
    require(isinstance(model[role], Mapping), f"model.{role}", model[role], "a group of settings")
    settings = dict(model[role])
    kind = settings.pop("kind", None)
    require(kind in list(PARTS[role]), f"model.{role}.kind", kind, " or ".join(PARTS[role]))
    if role == "head":
        fitting = HEAD_OF_NECK[neck := model["neck"]["kind"]]
        require(kind == fitting, "model.head.kind", kind, f"{fitting} after a {neck} neck")
    part = PARTS[role][kind]
    try:
        inspect.signature(part).bind(*derived, **settings)
    except TypeError as error:
        raise InputError(f"model.{role} of kind {kind}: {error}; mend that key") from None
    return part(*derived, **settings)
