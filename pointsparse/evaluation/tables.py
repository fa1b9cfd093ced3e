"""Scores as text. Each figure stands beside its metric, IoU, difficulty and label count."""

from dataclasses import dataclass

from pointsparse.console import align
from pointsparse.evaluation.kitti import DIFFICULTIES, IOU_LIMITS, RECALL_STEPS, KittiScores
from pointsparse.evaluation.lidar import MIN_POINTS
from pointsparse.evaluation.scoring import Scores

METRIC_NAMES = {"bbox": "2-D", "bev": "BEV", "3d": "3-D", "aos": "AOS"}


@dataclass(frozen=True)
class Table:
    title: str
    rows: list[list[str]]  # the first names the columns
    left: int  # how many columns are text
    footnote: str = ""


def score_tables(scores: Scores) -> list[Table]:
    tables = [_kitti_table(scores.kitti)] if scores.kitti else []
    if scores.lidar:
        title = f"Camera-free AP (%), over labels in range that hold {MIN_POINTS} points or more"
        rows = [
            [name, f"{row['iou']:g}", str(row["count"])]
            + [f"{row[metric]:.2f}" if row["count"] else "-" for metric in ("bev", "3d")]
            for name, row in scores.lidar.items()
        ]
        tables.append(Table(title, [["class", "IoU", "labels", "BEV AP", "3-D AP"], *rows], left=1))
    return tables


def format_scores(scores: Scores) -> str:
    return "\n\n".join(
        "\n".join(filter(None, [table.title, *align(table.rows, table.left), table.footnote]))
        for table in score_tables(scores)
    )


def summarise_scores(scores: Scores) -> str:
    figures = (
        f"{name} {row['3d']:.2f} (IoU {row['iou']:g}, {row['count']} labels)"
        for name, row in scores.lidar.items()
    )
    return f"camera-free 3-D AP: {', '.join(figures)}"


def _kitti_table(kitti: KittiScores) -> Table:
    metrics = list(kitti.ap["Car"])
    rows = [["class", "difficulty", "IoU", "labels", *(METRIC_NAMES[m] for m in metrics)]]
    for name, limit in IOU_LIMITS.items():
        for level, (difficulty, count) in enumerate(
            zip(DIFFICULTIES, kitti.counts[name], strict=True)
        ):
            curves = (kitti.ap[name][metric] for metric in metrics)
            figures = [f"{ap['R40'][level]:.2f} / {ap['R11'][level]:5.2f}" for ap in curves]
            rows.append([name, difficulty, f"{limit:g}", f"{'*' * (count <= RECALL_STEPS)}{count}"])
            rows[-1] += figures
    few = any(count <= RECALL_STEPS for counts in kitti.counts.values() for count in counts)
    footnote = "* With n <= 40 labels, even perfect results get an R40 of only (n - 1) / 40."
    return Table("KITTI AP (%), as R40 / R11", rows, left=2, footnote=footnote * few)
