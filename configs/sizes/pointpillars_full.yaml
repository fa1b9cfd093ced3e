# @package _global_
dataset:
  voxel_size: [0.16, 0.16, 4]
