defaults:
  - _self_
  - dataset: ???
  - optional augment: ${dataset}
