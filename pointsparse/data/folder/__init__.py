"""Labelled folders as OpenPCDet, SUSTechPOINTS and labelCloud lay them out."""
