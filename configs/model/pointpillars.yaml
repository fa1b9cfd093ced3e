# PointPillars, as OpenPCDet configures it for KITTI.
defaults:
  - head: anchor
  - _self_
kind: pointpillars
encoder:
  kind: pillar
  channels: 64
  max_points: 32
backbone:
  kind: none
neck:
  kind: pyramid
  channels: [64, 128, 256]
  layers: [4, 6, 6]
  strides: [2, 2, 2]
  up_channels: [128, 128, 128]
