"""Scans, labels, datasets and augmentation."""
