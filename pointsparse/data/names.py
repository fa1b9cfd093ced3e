"""From the names in label files to classes."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pointsparse.errors import require
from pointsparse.kernels import Array

MAX_CLASSES = 256
DROPPED = ""  # the class of a label that `class_map` sends to null


def one_word(name: str) -> str:
    """Columns of text files cannot hold spaces. macOS writes accents as separate characters."""
    return unicodedata.normalize("NFC", "_".join(name.split()))


def folded(name: str) -> str:
    return one_word(name).casefold()


def check_classes(classes: Sequence[str]) -> tuple[str, ...]:
    words = not isinstance(classes, str) and all(isinstance(n, str) and n.strip() for n in classes)
    distinct = words and 0 < len(set(map(folded, classes))) == len(classes) <= MAX_CLASSES
    shown = classes if len(classes) <= MAX_CLASSES else f"{len(classes)} names"
    require(distinct, "dataset.classes", shown, f"a list of 1 to {MAX_CLASSES} different names")
    return tuple("_".join(name.split()) for name in classes)


class Naming:
    """Applies `class_map`, then spells each name as `classes` does. Letter case never matters."""

    def __init__(self, classes: Sequence[str], class_map: Mapping[str, str | None]) -> None:
        self._names = {folded(name): name for name in classes}
        mapped = {}
        for label, name in class_map.items():
            fits = name is None or (folded(name) in self._names if classes else name.strip())
            expected = f"null or {'one of ' + ', '.join(classes) if classes else 'a name'}"
            require(fits, f"dataset.class_map.{label}", name, expected)
            mapped[folded(label)] = DROPPED if name is None else self.spell(name)
        self._names |= mapped

    def __call__(self, labels: Iterable[str]) -> Array:
        return np.array([self.spell(label) for label in labels], str)

    def spell(self, name: str) -> str:
        return self._names.get(folded(name), one_word(name))
