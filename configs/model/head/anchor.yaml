kind: anchor
anchors:
  Car: {size: [3.9, 1.6, 1.56], bottom: -1.78, positive_iou: 0.6, negative_iou: 0.45}
  Pedestrian: {size: [0.8, 0.6, 1.73], bottom: -0.6, positive_iou: 0.5, negative_iou: 0.35}
  Cyclist: {size: [1.76, 0.6, 1.73], bottom: -0.6, positive_iou: 0.5, negative_iou: 0.35}
placement: edges
score_threshold: 0.1
nms_iou: 0.01
max_boxes: 500
