"""Scoring detections: the official KITTI protocol, and an AP that needs no camera."""
