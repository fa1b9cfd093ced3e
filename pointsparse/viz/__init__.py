"""Pictures of scans, activations and scores."""
