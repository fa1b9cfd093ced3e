"""The table from a `kind` in a configuration or checkpoint to the part that it names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pointsparse.errors import InputError, require
from pointsparse.models.anchor_head import AnchorHead
from pointsparse.models.backbones import HalvingBackbone, NoBackbone, SecondBackbone
from pointsparse.models.encoders import MeanEncoder, OffsetEncoder, PillarEncoder, RayEncoder
from pointsparse.models.necks import PyramidNeck, UNetNeck
from pointsparse.models.refiner import PointRefiner
from pointsparse.models.site_head import SiteHead
from pointsparse.models.user_parts import UserBackbone, UserHead
from pointsparse.plugins import REGISTERED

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
    "refiner": {"point": PointRefiner},  # optional
}
ADAPTERS: dict[str, Callable[..., Any]] = {"backbone": UserBackbone, "head": UserHead}
HEAD_OF_NECK = {"pyramid": "anchor", "unet": "site"}  # one reads every cell, the other only sites


class UnknownKindError(InputError):
    pass


def build_part(role: str, model: Mapping[str, Any], *derived: Any) -> Any:
    """Positional arguments are `derived` from earlier parts; keyword-only ones are its settings."""
    require(isinstance(model[role], Mapping), f"model.{role}", model[role], "a group of settings")
    settings = dict(model[role])
    kind, users = str(settings.pop("kind", None)), REGISTERED.get(role, {})
    if kind in users:
        return ADAPTERS[role](
            lambda *given: _call(role, kind, users[kind], given, settings), *derived
        )
    if kind not in PARTS[role]:
        remedy = "; for a kind of your own, name its module in plugins=" * (role in REGISTERED)
        known = " or ".join([*PARTS[role], *users])
        raise UnknownKindError(f"model.{role}.kind must be {known}, not {kind!r}{remedy}")
    if role == "head":
        fitting = HEAD_OF_NECK[neck := model["neck"]["kind"]]
        require(kind == fitting, "model.head.kind", kind, f"{fitting} after a {neck} neck")
    return _call(role, kind, PARTS[role][kind], derived, settings)


def _call(
    role: str, kind: str, part: Callable[..., Any], given: Sequence[Any], settings: dict[str, Any]
) -> Any:
    try:
        inspect.signature(part).bind(*given, **settings)
    except TypeError as error:
        raise InputError(f"model.{role} of kind {kind}: {error}; mend that key") from None
    return part(*given, **settings)
