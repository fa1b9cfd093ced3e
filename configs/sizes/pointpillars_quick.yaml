# @package _global_
defaults:
  - coarse_anchors
  - _self_
dataset:
  voxel_size: [0.32, 0.32, 4]
model:
  encoder: {channels: 32}
  neck: {channels: [48, 64], layers: [3, 4], strides: [2, 2], up_channels: [48, 48]}
