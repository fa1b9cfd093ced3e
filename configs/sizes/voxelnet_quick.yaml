# @package _global_
defaults:
  - coarse_anchors
  - _self_
dataset:
  voxel_size: [0.1, 0.1, 0.2]
model:
  encoder: {kind: offset, max_points: null}
  backbone: {channels: [16, 32, 32, 64, 64], layers: [1, 1, 2, 1]}
  neck: {channels: [48, 64], layers: [2, 3], up_channels: [48, 48]}
