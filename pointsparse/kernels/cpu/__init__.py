"""Numba kernels for the CPU.

Numba's cache misses edits to a callee in another file, so a kernel and all that it calls share
one file. No result depends on the thread count: work is cut by its size alone, each output has
one writer, and partial sums are added in a fixed order.
"""
