"""Numba kernels for the CPU.

Numba's cache misses edits to a callee in another file, so a kernel and all that it calls share
one file, `jit.py` and `vectors.py` aside. No result depends on the thread count: each output has
one writer, and floating-point sums are cut by their size alone and added in a fixed order.
"""
