# @package _global_
# A coarser grid and narrower layers, for minutes on a CPU.
recipe: quick
dataset:
  voxel_size: [0.1, 0.1, 0.2]
model:
  encoder: {kind: offset, max_points: null}
  backbone: {channels: [16, 32, 32, 64, 64], layers: [1, 1, 2, 1]}
  neck: {channels: [48, 64], layers: [2, 3], up_channels: [48, 48]}
  head:
    placement: cells
    anchors:
      Car: {positive_iou: 0.5, negative_iou: 0.4}
      Pedestrian: {bottom: -1.65, positive_iou: 0.35, negative_iou: 0.2}
      Cyclist: {bottom: -1.65, positive_iou: 0.35, negative_iou: 0.2}
train:
  steps: 600
  batch_size: 2
  lr: 0.004
  warmup: 0.2
  save_every: 200
  validations: 2
