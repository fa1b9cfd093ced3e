# Fully sparse and anchor-free, so its cost follows the points and not the range.
kind: compact
encoder:
  kind: ray
  max_points: null
backbone:
  kind: halving
  channels: [16, 32, 64]
  layers: [1, 1, 2]
neck:
  kind: unet
  channels: [96, 128, 128]
  layers: [1, 2, 2]
head:
  kind: site
  score_threshold: 0.05
  nms_iou: 0.1
  max_boxes: 500
refiner:
  kind: point
  channels: 64
