# @package _global_
dataset:
  voxel_size: [0.1, 0.1, 0.2]
train:
  batch_size: 2
  optimizer: muon
  lr: 0.01
  warmup: 0.1
  weight_decay: 0.05
  save_every: 1000
