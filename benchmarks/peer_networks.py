"""SECOND and PointPillars for KITTI in PyTorch and spconv, under OpenPCDet's names for the weights.

They share no code with pointsparse, so they serve as its oracle as well as its peer. spconv's CPU
build gives wrong values on more than one thread.
"""

import math

import numpy as np
import torch
from torch import nn

NORM = {"eps": 1e-3, "momentum": 0.01}
MAX_VOXELS = 40_000
# Length, width, height and bottom.
ANCHORS = {
    "Car": (3.9, 1.6, 1.56, -1.78),
    "Pedestrian": (0.8, 0.6, 1.73, -0.6),
    "Cyclist": (1.76, 0.6, 1.73, -0.6),
}


class BevNetwork(nn.Module):
    def __init__(self, channels, widths, layers, strides, up_width):
        super().__init__()
        self.blocks, self.deblocks = nn.ModuleList(), nn.ModuleList()
        for level, (width, depth, stride) in enumerate(zip(widths, layers, strides, strict=True)):
            block = [nn.ZeroPad2d(1), *self.unit(nn.Conv2d(channels, width, 3, stride, bias=False))]
            for _ in range(depth - 1):
                block += self.unit(nn.Conv2d(width, width, 3, 1, 1, bias=False))
            up = nn.ConvTranspose2d(width, up_width, 2**level, 2**level, bias=False)
            self.blocks.append(nn.Sequential(*block))
            self.deblocks.append(nn.Sequential(*self.unit(up)))
            channels = width

    @staticmethod
    def unit(conv):
        return [conv, nn.BatchNorm2d(conv.out_channels, **NORM), nn.ReLU(inplace=True)]

    def forward(self, x):
        outputs = []
        for block, up in zip(self.blocks, self.deblocks, strict=True):
            x = block(x)
            outputs.append(up(x))
        return torch.cat(outputs, 1)


class DensePart(nn.Module):
    """From the bird's-eye map to the three raw maps of the head."""

    def __init__(self, channels, widths, layers, strides, up_width):
        super().__init__()
        self.backbone_2d = BevNetwork(channels, widths, layers, strides, up_width)
        heads = {"conv_cls": 18, "conv_box": 42, "conv_dir_cls": 12}
        joined = up_width * len(widths)
        self.dense_head = nn.ModuleDict({k: nn.Conv2d(joined, n, 1) for k, n in heads.items()})

    def forward(self, bev):
        features = self.backbone_2d(bev)
        return tuple(head(features) for head in self.dense_head.values())


class Second(DensePart):
    low, high, voxel, slots = (0, -40, -3), (70.4, 40, 1), (0.05, 0.05, 0.1), 5

    def __init__(self, spconv):
        super().__init__(256, (128, 256), (6, 6), (1, 2), 256)
        self.sparse_tensor = spconv.SparseConvTensor

        def unit(conv):
            return spconv.SparseSequential(
                conv, nn.BatchNorm1d(conv.out_channels, **NORM), nn.ReLU()
            )

        def same(before, after, key):
            return unit(spconv.SubMConv3d(before, after, 3, padding=1, bias=False, indice_key=key))

        def stage(before, after, padding, key):
            down = unit(spconv.SparseConv3d(before, after, 3, 2, padding, bias=False))
            return spconv.SparseSequential(down, same(after, after, key), same(after, after, key))

        self.backbone_3d = nn.ModuleDict(
            {
                "conv_input": same(4, 16, "1"),
                "conv1": spconv.SparseSequential(same(16, 16, "1")),
                "conv2": stage(16, 32, 1, "2"),
                "conv3": stage(32, 64, 1, "3"),
                "conv4": stage(64, 64, (0, 1, 1), "4"),
                "conv_out": unit(spconv.SparseConv3d(64, 128, (3, 1, 1), (2, 1, 1), bias=False)),
            }
        )

    def sparse_part(self, points, cells, counts):
        indices = nn.functional.pad(cells, (1, 0)).int()
        x = self.sparse_tensor(points.sum(1) / counts[:, None], indices, [41, 1600, 1408], 1)
        for stage in self.backbone_3d.values():
            x = stage(x)
        return x

    def scatter(self, x):
        return x.dense().reshape(1, 256, 200, 176)


class PointPillars(DensePart):
    low, high, voxel, slots = (0, -39.68, -3), (69.12, 39.68, 1), (0.16, 0.16, 4), 32

    def __init__(self, spconv=None):
        super().__init__(64, (64, 128, 256), (4, 6, 6), (2, 2, 2), 128)
        layer = {"linear": nn.Linear(10, 64, bias=False), "norm": nn.BatchNorm1d(64, **NORM)}
        self.vfe = nn.ModuleDict({"pfn_layers": nn.ModuleList([nn.ModuleDict(layer)])})

    def sparse_part(self, points, cells, counts):
        xyz, size = points[..., :3], points.new_tensor(self.voxel)
        means = xyz.sum(1) / counts[:, None]
        centres = cells.flip(1) * size + (size / 2 + points.new_tensor(self.low))
        inputs = torch.cat([points, xyz - means[:, None], xyz - centres[:, None]], 2)
        inputs *= (torch.arange(self.slots, device=points.device) < counts[:, None])[..., None]
        layer = self.vfe["pfn_layers"][0]
        rows = layer["norm"](layer["linear"](inputs).flatten(0, 1)).relu()
        return rows.view(len(points), self.slots, -1).amax(1), cells

    def scatter(self, x):
        rows, cells = x
        bev = rows.new_zeros(1, 64, 496, 432)
        bev[0, :, cells[:, 1], cells[:, 2]] = rows.T
        return bev


NETWORKS = {"voxelnet": Second, "pointpillars": PointPillars}


def voxelize(network, scan):
    """Each voxel's first points, its z, y, x, and how many of its slots are used."""
    low, high, size = (np.float32(x) for x in (network.low, network.high, network.voxel))
    cells = np.floor((scan[:, :3] - low) / size)
    inside = ((cells >= 0) & (cells < np.round((high - low) / size))).all(axis=1)
    voxels = {}
    for point, cell in zip(scan[inside], cells[inside, ::-1].astype(int).tolist(), strict=True):
        if tuple(cell) in voxels or len(voxels) < MAX_VOXELS:
            voxels.setdefault(tuple(cell), []).append(point)
    points = np.zeros((len(voxels), network.slots, 4), np.float32)
    for row, members in zip(points, voxels.values(), strict=True):
        row[: len(members)] = members[: network.slots]
    counts = [min(len(members), network.slots) for members in voxels.values()]
    return torch.from_numpy(points), torch.tensor(list(voxels)), torch.tensor(counts)


def predict(network, voxels):
    return network(network.scatter(network.sparse_part(*voxels)))


@torch.no_grad()
def seeded(kind, spconv, scan, device="cpu", passing=300):
    """Random weights, with statistics taken from `scan`, in which `passing` anchors pass."""
    torch.manual_seed(0)
    network = NETWORKS[kind](spconv).to(device)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.2)
            module.momentum = 1
    network.dense_head["conv_box"].weight *= 0.1
    for part in network.dense_head["conv_cls"].parameters():
        part *= 0.25  # larger logits give tied scores of 1, whose order in NMS is undefined
    voxels = [x.to(device) for x in voxelize(network, scan)]
    predict(network.train(), voxels)
    logits = predict(network.eval(), voxels)[0]
    network.dense_head["conv_cls"].bias += (
        math.log(0.1 / 0.9) - logits.flatten().topk(passing)[0][-1]
    )
    return network


def detect(network, scan):
    """Boxes, scores and class names, as OpenPCDet's post-processing gives them."""
    import shapely.affinity

    torch.set_num_threads(1)  # each time, since Numba shares OpenMP's count
    with torch.no_grad():
        maps = predict(network, voxelize(network, scan))
    height, width = maps[0].shape[2:]
    logits, coded, bins = (x[0].permute(1, 2, 0).reshape(height * width * 6, -1) for x in maps)
    scores, classes = logits.sigmoid().max(1)
    chosen = [i for i in scores.topk(4096)[1].tolist() if scores[i] >= 0.1]
    kept, boxes, outlines = [], [], []
    for index in chosen:
        row, column, kind, turn = np.unravel_index(index, (height, width, 3, 2))
        *size, bottom = list(ANCHORS.values())[kind]
        x = np.linspace(network.low[0], network.high[0], width)[column]
        y = np.linspace(network.low[1], network.high[1], height)[row]
        code, diagonal = coded[index].double().numpy(), math.hypot(*size[:2])
        centre = [x, y, bottom + size[2] / 2] + code[:3] * [diagonal, diagonal, size[2]]
        size = size * np.exp(code[3:6])
        yaw = (
            (code[6] + 1.57 * turn - 0.78539) % math.pi
            + 0.78539
            + math.pi * int(bins[index].argmax())
        )
        upright = shapely.box(*(centre[:2] - size[:2] / 2), *(centre[:2] + size[:2] / 2))
        outline = shapely.affinity.rotate(upright, yaw, use_radians=True)
        shared = shapely.area(shapely.intersection(outline, outlines))
        if (
            len(kept) < 500
            and not (shared > 0.01 * (outline.area + shapely.area(outlines) - shared)).any()
        ):
            kept.append(index)
            boxes.append([*centre, *size, yaw])
            outlines.append(outline)
    return (
        np.reshape(boxes, (-1, 7)),
        scores[kept].numpy(),
        [list(ANCHORS)[c] for c in classes[kept]],
    )
