# Every simulated scene is new and well stocked, so nothing is pasted.
rotation: 0.2
