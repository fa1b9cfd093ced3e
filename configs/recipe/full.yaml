# @package _global_
# The published schedule. The grid and widths are in sizes/.
recipe: full
train:
  epochs: 80
  batch_size: 4
  lr: 0.003
  warmup: 0.4
  save_every: 100
  validations: 8
