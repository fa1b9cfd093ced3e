defaults:
  - _self_
  - dataset: ???
