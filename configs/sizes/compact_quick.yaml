# @package _global_
dataset:
  voxel_size: [0.1, 0.1, 0.2]
model:
  backbone: {channels: [16, 32, 48], layers: [1, 1, 1]}
  neck: {channels: [64, 96, 96], layers: [1, 1, 2]}
train:
  warmup: 0.1
