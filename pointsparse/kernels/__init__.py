"""Arrays in, arrays out. The layers above reach a device's code through these names alone."""

from pointsparse.kernels.arrays import Array, Rows, column_dtype
from pointsparse.kernels.cpu.anchors import IGNORED, match_anchors
from pointsparse.kernels.cpu.boxes import overlap_areas, points_in_boxes, suppress
from pointsparse.kernels.cpu.convolution import Pairs, convolve, group_pairs, weight_gradient
from pointsparse.kernels.cpu.dense_products import (
    sampled_products,
    sparse_times_dense,
    transpose_matrices,
)
from pointsparse.kernels.cpu.groups import (
    argmax_groups,
    softmax_runs,
    spread_groups,
    sum_groups,
)
from pointsparse.kernels.cpu.keys import (
    distinct_keys,
    group_keys,
    sort_keys,
    to_coordinates,
    to_keys,
)
from pointsparse.kernels.cpu.maps import find_neighbours, reach, transpose_table
from pointsparse.kernels.cpu.memory import empty, zeros
from pointsparse.kernels.cpu.norm import (
    channel_moments,
    channel_sums,
    normalize,
    normalize_gradient,
    normalize_sums,
)
from pointsparse.kernels.cpu.optimizer import adamw_step, sum_squares
from pointsparse.kernels.cpu.sparse_products import left_gradient, sparse_times_sparse
from pointsparse.kernels.cpu.union import LEFT, RIGHT, expand, unite

__all__ = [
    "IGNORED",
    "LEFT",
    "RIGHT",
    "Array",
    "Pairs",
    "Rows",
    "adamw_step",
    "argmax_groups",
    "channel_moments",
    "channel_sums",
    "column_dtype",
    "convolve",
    "distinct_keys",
    "empty",
    "expand",
    "find_neighbours",
    "group_keys",
    "group_pairs",
    "left_gradient",
    "match_anchors",
    "normalize",
    "normalize_gradient",
    "normalize_sums",
    "overlap_areas",
    "points_in_boxes",
    "reach",
    "sampled_products",
    "softmax_runs",
    "sort_keys",
    "sparse_times_dense",
    "sparse_times_sparse",
    "spread_groups",
    "sum_groups",
    "sum_squares",
    "suppress",
    "to_coordinates",
    "to_keys",
    "transpose_matrices",
    "transpose_table",
    "unite",
    "weight_gradient",
    "zeros",
]
