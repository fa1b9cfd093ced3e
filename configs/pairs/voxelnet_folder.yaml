# @package _global_
model:
  head: {placement: cells, nms_per_class: true}
