"""Simulated scans: a ray-cast 64-beam LiDAR over random streets."""
