"""What programs may rely on. A line of public_surface.txt may be extended, but never withdrawn.

After adding a name or a key: python tests/test_public_surface.py > tests/public_surface.txt
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pointsparse as ps
from pointsparse.commands.config import CONFIGS, GROUP_KEYS
from pointsparse.commands.spelling import COMMANDS
from pointsparse.models.parts import PARTS

CHECKOUT = Path(__file__).resolve().parents[1]
MODULES = ps, ps.nn, ps.nn.functional, ps.optim, ps.sparse, ps.sparse.nn, ps.sparse.nn.functional
MANUAL = "\n".join(page.read_text("utf-8") for page in CHECKOUT.glob("docs/*.md"))
DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", MANUAL))))
NAMESAKES = {"axes", "decode", "loss", "precision"}  # internal; the manual means other things
NOT_BUILT_BY_USERS = ps.Detector, ps.Tensor, ps.sparse.SparseTensor, ps.InputError


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def members(kind):
    """The documented ones, under the first public class that has them."""
    exported = {getattr(module, name) for module in MODULES for name in module.__all__}
    inherited = {name for base in kind.__mro__[1:] if base in exported for name in dir(base)}
    for name in sorted(set(dir(kind)) & DOCUMENTED - NAMESAKES - inherited - set(dir(Exception))):
        member = getattr(kind, name)
        if not name.startswith("_"):
            yield name + (signature(member) if inspect.isroutine(member) else "")


def python_names():
    for module in MODULES:
        for name in sorted(module.__all__):
            thing = getattr(module, name)
            called = callable(thing) and thing not in NOT_BUILT_BY_USERS
            yield f"{module.__name__}.{name}{signature(thing) if called else ''}"
            if inspect.isclass(thing):
                yield from (f"{module.__name__}.{name}.{member}" for member in members(thing))


def keys(settings):
    for name in (field.name for field in dataclasses.fields(settings)):
        if dataclasses.is_dataclass(value := getattr(settings, name)):
            yield from (f"{name}.{key}" for key in keys(value))
        else:
            yield name


def command_keys():
    for command in COMMANDS:
        module = importlib.import_module(f"pointsparse.commands.{command.replace('-', '_')}")
        yield from (f"{command} {key}" for key in sorted(keys(module.Settings())))
    for group in GROUP_KEYS:
        yield from sorted(f"{group}={path.stem}" for path in (CONFIGS / group).glob("*.yaml"))
    for role, kinds in PARTS.items():
        for kind, part in kinds.items():
            parameters = inspect.signature(part).parameters.values()
            named = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
            yield " ".join([f"model.{role}.kind={kind}", *named])


def surface():
    return [*python_names(), *command_keys()]


def test_the_surface_is_the_pinned_one():
    pinned = Path(__file__).with_name("public_surface.txt").read_text("utf-8").splitlines()
    assert surface() == pinned


def test_every_public_name_is_documented():
    assert {name for module in MODULES for name in module.__all__} - DOCUMENTED == set()


if __name__ == "__main__":
    print(*surface(), sep="\n")
