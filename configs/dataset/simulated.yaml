kind: simulated
classes: [Car, Pedestrian, Cyclist]
range: [0, -25.6, -3, 57.6, 25.6, 1]
