"""Bird's-eye networks."""

import itertools
from collections.abc import Sequence

from pointsparse import nn, sparse
from pointsparse.core.ops import as_rows, concat, split_channels
from pointsparse.errors import counts
from pointsparse.geometry.lattice import Lattice
from pointsparse.models.blocks import Block, Residual
from pointsparse.models.stages import Stage, every_cell
from pointsparse.nn.shared_map import SharedMap
from pointsparse.nn.window import Window
from pointsparse.sparse.nn import InverseConv2D, SubmConv2D
from pointsparse.sparse.tensor import SparseTensor


class PyramidNeck(nn.Module):
    """Levels of 3x3 convolutions, each upsampled to the first level's size and then joined.

    Level i has `layers[i]` convolutions of `channels[i]`, and opens with `strides[i]`.
    """

    is_dense = True

    def __init__(
        self,
        in_channels: int,
        *,
        channels: Sequence[int],
        layers: Sequence[int],
        strides: Sequence[int],
        up_channels: Sequence[int],
    ) -> None:
        channels = counts("model.neck.channels", channels)
        layers = counts("model.neck.layers", layers, len(channels))
        strides = counts("model.neck.strides", strides, len(channels))
        up_channels = counts("model.neck.up_channels", up_channels, len(channels))
        self.channels, self.up_channels = sum(up_channels), up_channels
        self.stride = strides[0]  # of the output
        self.deepest_stride = 1  # the input's height and width must be multiples of it
        self.levels: list[nn.Sequential] = []
        self.ups: list[Block] = []
        for width, depth, stride, up in zip(channels, layers, strides, up_channels, strict=True):
            convs = [nn.Conv2D(in_channels, width, 3, stride, 1, bias=False)]
            convs += [nn.Conv2D(width, width, 3, 1, 1, bias=False) for _ in range(depth - 1)]
            self.levels.append(nn.Sequential(*(Block(conv, nn.BatchNorm) for conv in convs)))
            self.deepest_stride *= stride
            factor = self.deepest_stride // self.stride
            upsample = nn.Conv2DTranspose(width, up, factor, factor, bias=False)
            self.ups.append(Block(upsample, nn.BatchNorm))
            in_channels = width

    def stage(self, lattice: Lattice) -> Stage:
        lattice = lattice.through(Window.sliding(lattice.shape, 3, self.stride, 1))

        def join(maps: Sequence[SharedMap]) -> SparseTensor:
            return every_cell(concat([part.at() for part in maps], axis=1), lattice)

        def split(sites: SparseTensor) -> list[SharedMap]:
            parts = split_channels(as_rows(sites.to_dense()), self.up_channels)
            return [SharedMap(part, None, sites.pattern.shape) for part in parts]

        return Stage("neck", self, lattice, self.channels, join, split)

    def forward(self, bev: SparseTensor) -> list[SharedMap]:
        """The levels stay apart, since joining them would make most of their rows distinct."""
        x, outputs = SharedMap.of_sites(bev.pattern.keys, bev.values(), bev.pattern.shape), []
        for level, up in zip(self.levels, self.ups, strict=True):
            x = level(x)
            outputs.append(up(x))
        return outputs


class UNetNeck(nn.Module):
    """Levels of `layers` submanifold layers, each half as fine as the last, and then back up.

    The output has the input's sites, so empty space costs nothing.
    """

    stride, is_dense = 1, False

    def __init__(self, in_channels: int, *, channels: Sequence[int], layers: Sequence[int]) -> None:
        channels = counts("model.neck.channels", channels)
        layers = counts("model.neck.layers", layers, len(channels))
        self.channels, self.deepest_stride = channels[0], 2 ** (len(channels) - 1)
        steps = list(itertools.pairwise(channels))
        opening = [
            SubmConv2D(in_channels, channels[0], 1, bias_attr=False),
            *(sparse.nn.Conv2D(fine, coarse, 2, 2, bias_attr=False) for fine, coarse in steps),
        ]
        self.downs = [
            nn.Sequential(Block(conv, sparse.nn.BatchNorm), Residual(SubmConv2D, width, depth))
            for conv, width, depth in zip(opening, channels, layers, strict=True)
        ]
        inverses = (InverseConv2D(coarse, fine, 2, 2, bias_attr=False) for fine, coarse in steps)
        self.ups = [Block(conv, sparse.nn.BatchNorm) for conv in inverses]
        self.merges = [Residual(SubmConv2D, fine, 1) for fine, _ in steps]

    def stage(self, lattice: Lattice) -> Stage:
        return Stage("neck", self, lattice, self.channels)

    def forward(self, x: SparseTensor) -> SparseTensor:
        finer = []
        for down in self.downs:
            finer.append(x := down(x))
        for skip, up, merge in reversed(list(zip(finer, self.ups, self.merges, strict=False))):
            x = merge(skip + up(x, skip))
        return x
