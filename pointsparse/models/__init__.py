"""Detectors, their parts and their checkpoints."""
