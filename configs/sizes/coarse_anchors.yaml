# @package _global_
# On cells of 0.6 to 0.8 m, the published IoU limits would leave most objects a single anchor.
model:
  head:
    placement: cells
    anchors:
      Car: {positive_iou: 0.5, negative_iou: 0.4}
      Pedestrian: {bottom: -1.65, positive_iou: 0.35, negative_iou: 0.2}
      Cyclist: {bottom: -1.65, positive_iou: 0.35, negative_iou: 0.2}
