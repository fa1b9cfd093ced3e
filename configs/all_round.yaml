# For scans that go all the way round: train.py model=compact config=configs/all_round.yaml
dataset:
  range: [-80, -80, -3, 80, 80, 1]
  view_degrees: 360
augment:
  rotation: 3.1416
