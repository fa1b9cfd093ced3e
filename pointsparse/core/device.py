"""Device names."""

from pointsparse.errors import InputError, require


def resolve_device(name: str | None) -> str:
    """The device that `name` stands for. `None` and `"auto"` pick the best one available."""
    if str(name).partition(":")[0] in ("cuda", "gpu"):
        raise InputError(f"device {name}: this version runs on the CPU only; use device=cpu")
    require(name in (None, "auto", "cpu"), "device", name, "auto, cpu or cuda[:n]")
    return "cpu"
