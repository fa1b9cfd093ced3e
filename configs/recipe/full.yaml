# @package _global_
# The published grid, widths and schedule.
recipe: full
dataset:
  voxel_size: [0.05, 0.05, 0.1]
train:
  epochs: 80
  batch_size: 4
  lr: 0.003
  warmup: 0.4
  save_every: 100
  validations: 8
