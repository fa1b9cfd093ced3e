"""Dense tensors, automatic differentiation and devices."""
