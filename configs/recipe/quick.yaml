# @package _global_
# Minutes on a CPU. The coarser grid and narrower layers are in sizes/.
recipe: quick
train:
  steps: 600
  batch_size: 2
  lr: 0.004
  warmup: 0.2
  save_every: 200
  validations: 2
