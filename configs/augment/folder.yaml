lift: 0.05
