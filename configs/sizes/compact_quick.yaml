# @package _global_
dataset:
  voxel_size: [0.1, 0.1, 0.2]
model:
  backbone: {channels: [16, 32, 48], layers: [1, 1, 2]}
  neck: {channels: [64, 96, 96]}
train:
  optimizer: muon
  lr: 0.01
  weight_decay: 0.05
  warmup: 0.1
