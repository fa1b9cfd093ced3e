# SECOND, as OpenPCDet configures it for KITTI.
defaults:
  - head: anchor
  - _self_
kind: voxelnet
encoder:
  kind: mean
  max_points: 5
backbone:
  kind: second
  channels: [16, 32, 64, 64, 128]
  layers: [2, 2, 2, 2]
neck:
  kind: pyramid
  channels: [128, 256]
  layers: [6, 6]
  strides: [1, 2]
  up_channels: [256, 256]
