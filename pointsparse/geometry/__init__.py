"""Boxes, their overlaps and the voxel grid, all in the LiDAR frame."""
