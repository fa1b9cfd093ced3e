"""Arrays in, arrays out. The layers above reach a device's code through these names alone."""

from pointsparse.kernels.arrays import Array
from pointsparse.kernels.cpu.anchors import IGNORED, match_anchors
from pointsparse.kernels.cpu.boxes import overlap_areas, points_in_boxes, suppress
from pointsparse.kernels.cpu.convolution import Pairs, convolve, group_pairs, weight_gradient
from pointsparse.kernels.cpu.keys import group_keys, sum_groups
from pointsparse.kernels.cpu.maps import find_neighbours, reached_keys, transpose_table
from pointsparse.kernels.cpu.memory import empty, zeros
from pointsparse.kernels.cpu.norm import (
    channel_moments,
    channel_sums,
    normalize,
    normalize_gradient,
    normalize_sums,
    relu,
    relu_gradient,
)
from pointsparse.kernels.cpu.optimizer import adamw_step, sum_squares

__all__ = [
    "IGNORED",
    "Array",
    "Pairs",
    "adamw_step",
    "channel_moments",
    "channel_sums",
    "convolve",
    "empty",
    "find_neighbours",
    "group_keys",
    "group_pairs",
    "match_anchors",
    "normalize",
    "normalize_gradient",
    "normalize_sums",
    "overlap_areas",
    "points_in_boxes",
    "reached_keys",
    "relu",
    "relu_gradient",
    "sum_groups",
    "sum_squares",
    "suppress",
    "transpose_table",
    "weight_gradient",
    "zeros",
]
