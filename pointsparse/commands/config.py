"""From `key=value` words to typed settings.

Later layers win: the dataclass's defaults, the presets in `configs/`, what the data suggests,
`config=FILE`, the command line. A resumed run's own `config.yaml` stands in for the presets.
"""

import difflib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from pointsparse.data.text import read_text
from pointsparse.errors import InputError, require
from pointsparse.plugins import REGISTERED, import_plugin
from pointsparse.training.settings import BUDGETS

S = TypeVar("S")
Layer = dict[str, Any]  # by dotted key

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
RUN_CONFIG = "config.yaml"

# The key that picks each preset group, and the groups that each command has.
GROUP_KEYS = {"dataset": "dataset.kind", "model": "model.kind", "recipe": "recipe"}
KEY_GROUPS = {key: group for group, key in GROUP_KEYS.items()}
GROUPS = {"train": ("dataset", "model", "recipe"), "eval": ("dataset",), "visualize": ("dataset",)}
SAME_KEYS = {"check-data": "train"}
ANCHORS = "model.head.anchors"
# Their keys are class names, which may hold the dots and brackets that separate other keys.
CLASS_TABLES = (ANCHORS, "augment.paste", "augment.clutter", "eval.iou", "dataset.class_map")
# Hydra's grammar rejects many ordinary paths and reads others as numbers, so these bypass it.
PATH_KEYS = {
    *("output", "resume", "init", "config", "checkpoint", "input", "results", "labels", "split"),
    *("dataset.root", "dataset.objects"),
}


@dataclass(frozen=True)
class Request(Generic[S]):
    settings: S
    words: Sequence[str]  # the command line
    typed: Layer  # what it set
    given: Layer  # that, over what `config=FILE` set

    def gives(self, prefix: str) -> bool:
        return any(_is_under(key, prefix) for key in self.given)

    def refuse(self, prefixes: Sequence[str], reason: str) -> None:
        """Stop if a key was typed that would have no effect."""
        for key in self.typed:
            if any(_is_under(key, prefix) for prefix in prefixes):
                raise InputError(f"{KEY_GROUPS.get(key, key)} {reason}; remove it")


def read_request(
    command: str, schema: type[S], words: Sequence[str], suggested: Layer | None = None
) -> Request[S]:
    command, typed = SAME_KEYS.get(command, command), _one_budget(_parse_words(words))
    plugins = typed.pop("plugins", [])
    for name in plugins:
        import_plugin(name)
    known = flatten(OmegaConf.to_container(OmegaConf.structured(schema)))
    if command not in GROUPS:  # with no presets to pick, `model` is a key like any other
        typed = {KEY_GROUPS.get(key, key): value for key, value in typed.items()}
    files = {
        key: typed[key] for key in ("config", "resume") if typed.get(key) and command == "train"
    }
    from_file = _one_budget(read_layer(_expand(files["config"]))) if "config" in files else {}
    _require_same_groups(from_file, typed, f"config={files.get('config')}", "edit a copy of it")
    given = from_file | typed
    base = _read_run(files["resume"], given) if "resume" in files else _compose(command, given)
    # A suggestion suits every model, so a head with no anchors passes over them.
    anchored = (base | given).get("model.head.kind") == "anchor"
    suggested, from_file = (
        {key: value for key, value in layer.items() if anchored or not _is_under(key, ANCHORS)}
        for layer in (suggested or {}, from_file)
    )
    layers = ("", base), ("", suggested), (f"{files.get('config')}: ", from_file), ("", typed)

    config = OmegaConf.structured(schema)
    paths = {}
    for source, layer in layers:
        for key, value in layer.items():
            if key in PATH_KEYS and key in known:
                paths[key] = _as_path(source + key, value)
            else:
                _assign(config, key, value, source, [*known, *base])
    try:
        settings: Any = OmegaConf.to_object(config)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    for key, path in paths.items():
        *parents, name = key.split(".")
        setattr(reduce(getattr, parents, settings), name, path)
    settings.plugins = plugins
    return Request(settings, words, typed, given)


def describe_keys(command: str, schema: type[Any]) -> str:
    return to_yaml(asdict(read_request(command, schema, []).settings))


def to_yaml(settings: Mapping[str, Any]) -> str:
    class Dumper(yaml.SafeDumper):
        """Keys one to a line, lists on one line, and paths that work from any folder."""

    list_tag = "tag:yaml.org,2002:seq"
    Dumper.add_representer(list, lambda d, items: d.represent_sequence(list_tag, items, True))
    Dumper.add_multi_representer(Path, lambda d, path: d.represent_str(str(path.absolute())))
    return yaml.dump(settings, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def _parse_words(words: Sequence[str]) -> Layer:
    layer: Layer = {}
    for word in words:
        key, equals, text = word.partition("=")
        key = key.lstrip("+")
        if not equals or key.startswith(("-", "~")):
            raise InputError(f"cannot read {word!r}: write settings as key=value (see --help)")
        if key == "plugins":  # names or paths
            listed = text[1:-1].split(",") if text[:1] + text[-1:] == "[]" else [text]
            layer[key] = [name for part in listed if (name := part.strip(" '\""))]
            continue
        if key in PATH_KEYS:
            quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
            layer[key] = None if text == "null" else text[1:-1] if quoted else text
            continue
        try:
            override = OverridesParser.create().parse_override(word)
        except HydraException:
            raise InputError(
                f"cannot read {word!r}: close its brackets, and put quotes around unusual text"
            ) from None
        if override.is_sweep_override():
            raise InputError(
                f"{key} has several values: write a list as [a,b] and a half as 0.5, or add -m"
            )
        layer |= flatten({key: override.value()})
    return layer


def read_layer(path: Path) -> Layer:
    text = io.StringIO(read_text(path))
    try:
        content = OmegaConf.to_container(OmegaConf.load(text))
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise InputError(f"{path}: mend its YAML: {' '.join(str(error).split())}") from None
    require(isinstance(content, dict), str(path), content, "YAML lines of `key: value`")
    layer = flatten(content)
    for key in "config", "resume", "plugins":  # the last would let a file run code
        if layer.pop(key, None):
            raise InputError(f"{path}: {key} cannot be set in a file; type it as {key}=...")
    return layer


def _read_run(name: str, given: Layer) -> Layer:
    path = _expand(name) / RUN_CONFIG
    if not path.is_file():
        raise InputError(f"resume={name}: there is no {RUN_CONFIG} in it; name a run's folder")
    saved = read_layer(path)
    _require_same_groups(saved, given, "this run", "start a new one with init=")
    return saved


def _require_same_groups(earlier: Layer, later: Layer, title: str, remedy: str) -> None:
    """Presets lie below every file, so another choice of them would lose to the file's values."""
    for group, key in GROUP_KEYS.items():
        if key in earlier and later.get(key, earlier[key]) != earlier[key]:
            raise InputError(f"{title} has {group}={earlier[key]}; to change that, {remedy}")


def _compose(command: str, given: Layer) -> Layer:
    if command not in GROUPS:
        return {}
    simulated = given.get("dataset.kind", "simulated") == "simulated"
    usual = {
        "dataset": "simulated",
        "model": "voxelnet",
        "recipe": "quick" if simulated else "full",
    }
    choices = []
    for group in GROUPS[command]:
        choice = given.get(GROUP_KEYS[group], usual[group])
        options = sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))
        users = list(REGISTERED.get(group, ()))
        expected = " or ".join(options + users) + ", or a kind from plugins=" * (
            group in REGISTERED
        )
        require(choice in options + users, group, choice, expected)
        choices.append(f"{group}={'folder' if choice in users else choice}")
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        presets = flatten(OmegaConf.to_container(compose(command, choices)))
    # A user's part has keys of its own, and the refiner goes with our head.
    replaced = [
        f"model.{role}"
        for role, kinds in REGISTERED.items()
        if given.get(f"model.{role}.kind") in list(kinds)
    ]
    replaced += ["model.refiner"] * ("model.head" in replaced)
    return {k: v for k, v in presets.items() if not any(_is_under(k, part) for part in replaced)}


def _is_under(key: str, prefix: str) -> bool:
    return f"{key}.".startswith(f"{prefix}.")


def flatten(tree: Any) -> Layer:
    def leaves(prefix: str, branch: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
        if prefix[:-1] in CLASS_TABLES and any(set(str(name)) & set(".[]") for name in branch):
            yield prefix[:-1], {str(name): value for name, value in branch.items()}
            return
        for name, value in branch.items():
            key = f"{prefix}{name}"
            if isinstance(value, dict) and value:
                yield from leaves(f"{key}.", value)
            else:
                yield GROUP_KEYS.get(key, key), value

    return dict(leaves("", tree))


def _one_budget(layer: Layer) -> Layer:
    """A layer that sets a run's length cancels the length that earlier layers set."""
    unset = {f"train.{name}": None for name in BUDGETS}
    return layer | unset | layer if any(layer.get(key) is not None for key in unset) else layer


def _as_path(key: str, value: Any) -> Path | None:
    require(value is None or (isinstance(value, str) and value), key, value, "a path, as text")
    return None if value is None else _expand(value)


def _expand(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 - Path's raises on a name like ~scan.bin


def _assign(config: Any, key: str, value: Any, source: str, known: Sequence[str]) -> None:
    try:
        OmegaConf.update(config, key, value, merge=isinstance(value, dict) and bool(value))
    except (ConfigAttributeError, ConfigKeyError):
        close = [name for name in known if name.endswith(f".{key}")]
        close += difflib.get_close_matches(key, known, n=1, cutoff=0.7)
        remedy = f"did you mean {KEY_GROUPS.get(close[0], close[0])}?" if close else "see --help"
        raise InputError(f"{source}there is no key {KEY_GROUPS.get(key, key)}; {remedy}") from None
    except (OmegaConfBaseException, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{source}{key} cannot be {value!r}: {reason} (see --help)") from None
