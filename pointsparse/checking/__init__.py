"""Looking through a dataset before training: what is wrong with it, and what settings suit it."""
