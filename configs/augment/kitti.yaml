paste: {Car: 20, Pedestrian: 15, Cyclist: 15}
