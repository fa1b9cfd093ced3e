"""Sparse 3-D backbones, and the step from their output to a bird's-eye map."""

import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np

from pointsparse import kernels, nn
from pointsparse.core.ops import scatter
from pointsparse.errors import counts, is_count, require
from pointsparse.geometry.lattice import Lattice
from pointsparse.models.blocks import Block, Residual
from pointsparse.models.stages import Stage
from pointsparse.nn.window import Sizes, Window
from pointsparse.sparse.nn import BatchNorm, Conv3D, SubmConv3D
from pointsparse.sparse.pattern import Pattern
from pointsparse.sparse.tensor import SparseTensor

SHALLOWEST = 25  # voxels, which the strides reduce to one


class SecondBackbone(nn.Module):
    """SECOND's backbone (Yan et al., 2018) as OpenPCDet builds it: 8x in x and y, 16x in z.

    `channels` gives the five stages' widths, and `layers` the submanifold layers of the first four.
    `depth` is the padded grid's, in voxels.
    """

    stride = 8

    def __init__(
        self,
        in_channels: int,
        grid_depth: int,
        *,
        channels: Sequence[int],
        layers: Sequence[int],
        depth: int | None = None,
    ) -> None:
        c1, c2, c3, c4, c5 = counts("model.backbone.channels", channels, 5)
        n1, n2, n3, n4 = counts("model.backbone.layers", layers, 4)
        self.stage1 = _stage(SubmConv3D(in_channels, c1, 3, bias_attr=False), n1 - 1)
        self.stage2 = _stage(_strided(c1, c2, 3, 2, 1), n2)
        self.stage3 = _stage(_strided(c2, c3, 3, 2, 1), n3)
        self.stage4 = _stage(_strided(c3, c4, 3, 2, (0, 1, 1)), n4)
        self.stage5 = _stage(_strided(c4, c5, (3, 1, 1), (2, 1, 1), 0), 0)
        # The last two strides have no padding in z. They drop no cell from a depth of 16n + 9,
        # which they reduce to n. KITTI's 40 cells become 41, and end as 2.
        least = max(grid_depth, SHALLOWEST)
        self.depth = 16 * -(-(least - 9) // 16) + 9 if depth is None else depth
        require(is_count(self.depth, least), "model.backbone.depth", depth, f"{least} or more")
        self.bev_channels = (self.depth - 9) // 16 * c5

    def stages(self, lattice: Lattice) -> list[Stage]:
        return _named([self.stage1, self.stage2, self.stage3, self.stage4, self.stage5], lattice)


class HalvingBackbone(nn.Module):
    """Stages of `layers` residual layers. Each but the first opens by merging 2 x 2 x 2 cells.

    Unlike a wider window, that never spreads the sites, so each stage has fewer than the last.
    """

    def __init__(
        self, in_channels: int, grid_depth: int, *, channels: Sequence[int], layers: Sequence[int]
    ) -> None:
        channels = counts("model.backbone.channels", channels)
        layers = counts("model.backbone.layers", layers, len(channels))
        self.stride = 2 ** (len(channels) - 1)
        self.depth = -(-grid_depth // self.stride) * self.stride
        self.bev_channels = self.depth // self.stride * channels[-1]
        opening = [
            SubmConv3D(in_channels, channels[0], 3, bias_attr=False),
            *(_strided(before, after, 2, 2, 0) for before, after in itertools.pairwise(channels)),
        ]
        self.levels = [
            nn.Sequential(Block(conv, BatchNorm), Residual(SubmConv3D, width, depth))
            for conv, width, depth in zip(opening, channels, layers, strict=True)
        ]

    def stages(self, lattice: Lattice) -> list[Stage]:
        return _named(self.levels, lattice)


class NoBackbone(nn.Module):
    """The voxels go straight to the bird's-eye map."""

    stride = 1

    def __init__(self, in_channels: int, grid_depth: int) -> None:
        self.depth, self.bev_channels = grid_depth, grid_depth * in_channels

    def stages(self, lattice: Lattice) -> list[Stage]:
        return []


def birds_eye_view(x: SparseTensor) -> SparseTensor:
    """`[B, D, H, W, C]` to `[B, H, W, C * D]`, in which channel `c * D + z` is level z of c."""
    batch, depth, height, width, channels = x.shape
    if depth == 1:
        return SparseTensor(Pattern(x.pattern.keys, (batch, height, width)), x.values())
    sample, z, y, column = x.pattern.coordinates
    listed = kernels.to_keys([sample, y, column], (batch, height, width))
    keys = kernels.distinct_keys(listed.copy())
    index = (np.searchsorted(keys, listed), slice(None), z)
    stacked = scatter(x.values(), index, (len(keys), channels, depth))
    rows = stacked.reshape((len(keys), channels * depth))
    return SparseTensor(Pattern(keys, (batch, height, width)), rows)


def _named(levels: Sequence[nn.Sequential], lattice: Lattice) -> list[Stage]:
    """Each level opens with a block that sets its sites and channels."""
    stages = []
    for number, level in enumerate(levels, 1):
        first = cast(Block, level[0]).conv
        if isinstance(first, Conv3D):
            window = (first.weight.shape[:-2], first.stride, first.padding)
            lattice = lattice.through(Window.sliding(lattice.shape, *window))
        stages.append(Stage(f"backbone.stage{number}", level, lattice, first.weight.shape[-1]))
    return stages


def _strided(before: int, after: int, kernel: Sizes, stride: Sizes, padding: Sizes) -> Conv3D:
    return Conv3D(before, after, kernel, stride, padding, bias_attr=False)


def _stage(first: Conv3D | SubmConv3D, further_layers: int) -> nn.Sequential:
    width = first.weight.shape[-1]
    further = [SubmConv3D(width, width, 3, bias_attr=False) for _ in range(further_layers)]
    return nn.Sequential(*(Block(conv, BatchNorm) for conv in (first, *further)))
