# @package _global_
# Whole multiples of eight pillars.
dataset:
  range: [0, -39.68, -3, 69.12, 39.68, 1]
