"""Detectors from the checkpoints and configurations of OpenPCDet."""
