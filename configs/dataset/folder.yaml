# The classes, range, voxel size and intensity scale follow from the data, unless they are given.
kind: folder
