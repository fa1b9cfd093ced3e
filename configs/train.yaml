# `recipe` defaults to quick on simulated data and to full otherwise. `--help` lists every key.
defaults:
  - _self_
  - dataset: ???
  - optional augment: ${dataset}
  - model: ???
  - recipe: ???
  - sizes: ${model}_${recipe}
  - optional pairs: ${model}_${dataset}
