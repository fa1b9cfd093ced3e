# @package _global_
augment:
  paste: {Car: 24, Pedestrian: 5, Cyclist: 5}
  clutter: {Van: 1, Misc: 1}
  occlusion: true
  stretch: 0.04
  background: 0.3
  rotation: 0.4
  lift: 0.1
