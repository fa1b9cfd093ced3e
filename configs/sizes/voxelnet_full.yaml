# @package _global_
dataset:
  voxel_size: [0.05, 0.05, 0.1]
