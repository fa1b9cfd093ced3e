"""One HTML page that says how good a detector is, and why it is no better."""

import math
from collections.abc import Mapping, Sequence
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

import numpy as np

from pointsparse.data.frame import Dataset
from pointsparse.evaluation.breakdown import TOUCHING, Band, Breakdown, Error
from pointsparse.evaluation.diagnosis import Finding
from pointsparse.evaluation.mistakes import worst_frames
from pointsparse.evaluation.precision import Curve
from pointsparse.evaluation.scoring import Scores
from pointsparse.evaluation.tables import Table, score_tables
from pointsparse.viz.charts import Bar, bar_chart, column_chart, element, precision_chart
from pointsparse.viz.report_frames import ERROR_COLOURS, frame_figure, frame_legend

FRAMES_SHOWN = 6
FULL_COLOUR, BEV_COLOUR = "#2563c9", "#8d99a8"
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
LOOSE = "On a label of its class, under the IoU limit; the label's {} would help it most"
MEANINGS = {
    Error.MISSED: ("A label with no detection on it", "It is hit, with the top score"),
    Error.BACKGROUND: ("A detection on no label", "It is removed"),
    Error.DUPLICATE: ("On a label that a hit, or a higher score, has taken", "It is removed"),
    Error.CLASS: ("On a label of another class", "It hits that label if free, or is removed"),
    Error.POSITION: (LOOSE.format("position"), "It hits the label"),
    Error.SIZE: (LOOSE.format("size"), "It hits the label"),
    Error.HEADING: (LOOSE.format("heading"), "It hits the label"),
}


def render_report(
    title: str,
    scores: Scores,
    breakdown: Breakdown,
    findings: Sequence[Finding],
    scans: Dataset | None,
) -> bytes:
    """The page holds its pictures and style, and no script. Without `scans` it draws only boxes."""
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", title),
        element("style", files("pointsparse.viz").joinpath("report.css").read_text("utf-8")),
    )
    body = element(
        "body",
        element("h1", "Detection report"),
        element("p", title, class_="subject"),
        *map(_finding, findings),
        element("div", *map(_table, score_tables(scores)), class_="tables"),
        *_classes(breakdown, official=not scores.lidar),
        *_frames(breakdown, scans),
    )
    page = tostring(element("html", head, body, lang="en"), "unicode", method="html")
    return f"<!DOCTYPE html>\n{page}\n".encode(errors="replace")  # a path need not be UTF-8


def _finding(finding: Finding) -> Element:
    symptom = element("strong", f"{finding.name}: {finding.symptom}. ")
    return element("p", symptom, f"Likely cause: {finding.cause}.", class_="finding")


def _table(table: Table) -> Element:
    rows = (
        element(
            "tr",
            *(
                element("td" if row else "th", cell, class_="text" if at < table.left else "figure")
                for at, cell in enumerate(cells)
            ),
        )
        for row, cells in enumerate(table.rows)
    )
    footnote = element("p", table.footnote, class_="note")
    return element(
        "section", element("h3", table.title), element("table", *rows), footnote, class_="card"
    )


def _classes(breakdown: Breakdown, official: bool) -> list[Element]:
    comparison = breakdown.comparison
    counted = sorted(set(comparison.labels.classes[comparison.labels.counted].tolist()))
    if not counted:
        return []
    losses = {index: breakdown.losses(index) for index in counted}
    longest = max([1.0, *(loss for each in losses.values() for loss in each.values())])
    basis = f"AP here is the area under the whole curve, over {comparison.rules}."
    if official:
        basis += " The R40 above samples the curve at 40 points, so it differs a little."
    columns = ["kind", "what it is", "mended"]
    kinds = [[error.word, meaning, mended] for error, (meaning, mended) in MEANINGS.items()]
    meanings = Table(
        "The kinds of error",
        [columns, *kinds],
        left=3,
        footnote="A false detection is on the label that it overlaps most from above, if their IoU "
        f"is {TOUCHING} or more. AP lost is what mending that kind alone would win, so the losses "
        "need not add up to what is missing from 100.",
    )
    return [
        element("h2", "Where AP is lost"),
        element("p", basis),
        *(_class_card(breakdown, index, losses[index], longest) for index in counted),
        _table(meanings),
    ]


def _class_card(
    breakdown: Breakdown, index: int, losses: Mapping[Error, float], longest: float
) -> Element:
    comparison = breakdown.comparison
    name, limit = list(comparison.limits.items())[index]
    full, bev = comparison.curve(index), comparison.curve(index, "bev")
    errors = [Bar(e.word, losses[e], breakdown.count(index, e), ERROR_COLOURS[e]) for e in Error]
    bands = [_band_bar(band) for band in breakdown.by_distance(index)]
    panels: list[tuple[list[str | Element], Element]] = [
        (
            ["Precision and recall", _key("3-D", full, FULL_COLOUR), _key("BEV", bev, BEV_COLOUR)],
            precision_chart(
                f"{name}: precision and recall", [(bev, BEV_COLOUR), (full, FULL_COLOUR)]
            ),
        ),
        (
            ["3-D AP by distance"],
            column_chart(f"{name}: AP by distance", bands, "metres, and labels there", "AP (%)"),
        ),
        (["3-D AP lost to each error"], bar_chart(f"{name}: AP lost", errors, longest)),
    ]
    figures = (element("figure", element("figcaption", *words), chart) for words, chart in panels)
    return element(
        "section",
        element("h3", f"{name} ", element("small", f"IoU {limit:g}, labels: {full.count:,}")),
        element("div", *figures, class_="charts"),
        element("p", _working_point(full, breakdown.backwards(index)), class_="note"),
        class_="card",
    )


def _key(name: str, curve: Curve, colour: str) -> Element:
    return element("span", element("i", style=f"background:{colour}"), f"{name} {curve.ap:.1f}")


def _band_bar(band: Band) -> Bar:
    name = f"{band.low:g}+" if math.isinf(band.high) else f"{band.low:g}-{band.high:g}"
    return Bar(name, band.curve.ap if band.curve.count else None, band.curve.count, FULL_COLOUR)


def _working_point(curve: Curve, backwards: int) -> str:
    if (best := curve.best_point()) is None:
        return "No detection is a hit in 3-D."
    return (
        f"The dot is the best F1: scores from {curve.thresholds[best]:.2f} up give "
        f"{curve.precision[best]:.0%} precision and {curve.recall[best]:.0%} recall. "
        f"Hits that face backwards, which costs no AP: {backwards:,} of {curve.hits[-1]:,}."
    )


def _frames(breakdown: Breakdown, scans: Dataset | None) -> list[Element]:
    heading, reviews = element("h2", "The worst frames"), worst_frames(breakdown, FRAMES_SHOWN)
    if not reviews:
        return [heading, element("p", "No frame has a mistake to show.")]
    guide = (
        "The frames with the most mistakes, once each class is cut at the score of its best F1. "
        "A label whose detection falls under that cut shows as missed. "
        "Frames are seen from above with forward up, and a stroke in each box shows its heading."
    )
    figures = (
        frame_figure(
            breakdown.comparison,
            review,
            np.zeros((0, 4)) if scans is None else scans[review.frame].points,
        )
        for review in reviews
    )
    return [heading, element("p", guide), frame_legend(), *figures]
