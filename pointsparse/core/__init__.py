"""Dense tensors, automatic differentiation, devices and ranks."""
