# @package _global_
augment:
  occlusion: true
  background: 0.3
