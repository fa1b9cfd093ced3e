"""Small SVG charts. They are built as elements, so a name can never become markup."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np

from pointsparse.evaluation.precision import Curve

WIDTH, HEIGHT = 360, 240
LEFT, RIGHT, TOP, BOTTOM = 40, 350, 16, 196  # the edges of the plotted area
CURVE_STEPS = 400  # finer than a pixel


@dataclass(frozen=True)
class Bar:
    name: str
    value: float | None  # None where it is not defined
    count: int
    colour: str


def element(tag: str, *content: Element | str, **attributes: object) -> Element:
    """In the names of attributes, `class_` means `class` and `text_anchor` means `text-anchor`."""
    made = Element(tag)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else str(value)
        made.set(key.rstrip("_").replace("_", "-"), text)
    for part in content:
        if not isinstance(part, str):
            made.append(part)
        elif len(made):
            made[-1].tail = (made[-1].tail or "") + part
        else:
            made.text = (made.text or "") + part
    return made


def precision_chart(title: str, curves: Sequence[tuple[Curve, str]]) -> Element:
    """Curves and their colours. The last is drawn on top, with its best F1 marked."""
    parts = _percent_axis("precision (%)")
    parts += [_text(str(tick), _x(tick / 100), BOTTOM + 15) for tick in range(0, 101, 25)]
    parts.append(_text("recall (%)", _x(0.5), BOTTOM + 34))
    for curve, colour in curves:
        points = _steps(curve)
        parts.append(
            element("polygon", points=f"{_x(0)},{_y(0)} {points}", fill=colour, class_="area")
        )
        parts.append(element("polyline", points=points, stroke=colour, class_="curve"))
    if (best := curve.best_point()) is not None:
        recall, precision = curve.recall[best], curve.precision[best]
        parts.append(element("circle", cx=_x(recall), cy=_y(precision), r=4, fill=colour))
    return _chart(title, parts)


def column_chart(title: str, bars: Sequence[Bar], across: str, up: str) -> Element:
    """Values are percent. Each count stands under its column's name."""
    parts, pitch = _percent_axis(up), (RIGHT - LEFT) / len(bars)
    width = min(0.7 * pitch, 40.0)
    for place, bar in enumerate(bars):
        x = LEFT + pitch * (place + 0.5)
        top = _y((bar.value or 0) / 100)
        parts += [
            element(
                "rect", x=x - width / 2, y=top, width=width, height=BOTTOM - top, fill=bar.colour
            ),
            _text("" if bar.value is None else f"{bar.value:.0f}", x, top - 4, class_="value"),
            _text(bar.name, x, BOTTOM + 14, class_="band"),
            _text(f"{bar.count:,}", x, BOTTOM + 26, class_="band faint"),
        ]
    return _chart(title, [*parts, _text(across, _x(0.5), BOTTOM + 41)])


def bar_chart(title: str, bars: Sequence[Bar], longest: float) -> Element:
    """Bars that lie flat, on a scale from 0 to `longest`, with the counts in a column."""
    start, reach, pitch = 82, 175, (HEIGHT - TOP - 12) / len(bars)
    parts = [
        _text("AP lost", start, TOP - 3, "start"),
        _text("errors", RIGHT, TOP - 3, "end"),
        element("line", x1=start, x2=start, y1=TOP + 4, y2=HEIGHT - 10, class_="grid"),
    ]
    for place, bar in enumerate(bars):
        y, value = TOP + 2 + pitch * (place + 0.5), bar.value or 0.0
        length = reach * value / longest
        parts += [
            _text(bar.name, start - 8, y + 4, "end", class_="name"),
            element("rect", x=start, y=y - 9, width=length, height=18, fill=bar.colour),
            _text(f"{value:.1f}", start + length + 5, y + 4, "start", class_="value"),
            _text(f"{bar.count:,}", RIGHT, y + 4, "end"),
        ]
    return _chart(title, parts)


def _chart(title: str, parts: Sequence[Element]) -> Element:
    return element("svg", *parts, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)


def _percent_axis(name: str) -> list[Element]:
    parts = [_text(name, 0, 0, transform=f"translate(10 {_y(0.5):g}) rotate(-90)")]
    for tick in range(0, 101, 25):
        y = _y(tick / 100)
        parts.append(element("line", x1=LEFT, x2=RIGHT, y1=y, y2=y, class_="grid"))
        parts.append(_text(str(tick), LEFT - 5, y + 4, "end"))
    return parts


def _steps(curve: Curve) -> str:
    """The corners of the staircase whose area is the AP, thinned if there are very many."""
    rises = np.flatnonzero(np.diff(curve.hits, prepend=0))
    rises = rises[:: -max(math.ceil(len(rises) / CURVE_STEPS), 1)][::-1]
    recalls = np.repeat([0, *curve.recall[rises]], 2)[1:]
    precisions = np.repeat([*curve.precision[rises], 0], 2)[:-1]
    return " ".join(f"{_x(r):.1f},{_y(p):.1f}" for r, p in zip(recalls, precisions, strict=True))


def _text(words: str, x: float, y: float, anchor: str = "middle", **attributes: str) -> Element:
    return element("text", words, x=x, y=y, text_anchor=anchor, **attributes)


def _x(share: float) -> float:
    return LEFT + float(share) * (RIGHT - LEFT)


def _y(share: float) -> float:
    return BOTTOM - float(share) * (BOTTOM - TOP)
