"""The error that a user can mend, and the checks that raise it."""

import math
from collections.abc import Sequence
from typing import Any

LARGEST_COUNT = 4096  # of channels or layers; far more would fill the memory before failing


class InputError(ValueError):
    """A bad file or setting. The message names it and the remedy; commands print no traceback."""


def require(condition: object, key: str, value: object, expected: str) -> None:
    """Refuse the setting `key` unless `condition` holds."""
    if not condition:
        raise InputError(f"{key} must be {expected}, not {value!r}")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


def numbers(key: str, values: Any, length: int) -> tuple[float, ...]:
    """The setting `key` as `length` finite floats."""
    fits = isinstance(values, Sequence) and len(values) == length
    require(fits and all(map(is_number, values)), key, values, f"a list of {length} numbers")
    return tuple(map(float, values))


def counts(key: str, values: Any, length: int | None = None) -> tuple[int, ...]:
    """The setting `key` as positive integers: `length` of them, or any number but none."""
    fits = isinstance(values, Sequence) and len(values) == (length or len(values) or 1)
    expected = f"a list of {length or 'one or more'} positive whole numbers"
    require(fits and all(map(is_count, values)), key, values, expected)
    require(max(values) <= LARGEST_COUNT, key, values, f"numbers up to {LARGEST_COUNT}")
    return tuple(values)


def fraction(key: str, value: Any) -> float:
    require(is_number(value) and 0 <= value <= 1, key, value, "a number from 0 to 1")
    return float(value)
