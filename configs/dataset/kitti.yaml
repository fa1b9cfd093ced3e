kind: kitti
classes: [Car, Pedestrian, Cyclist]
range: [0, -40, -3, 70.4, 40, 1]
