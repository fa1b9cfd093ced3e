"""Numba-CUDA kernels on CuPy's arrays. Each public function is documented under `cpu/`.

Numba only compiles: kernels take pointers and scalars, and CuPy launches them. No floating-point
sum uses atomics, and each is cut by the shapes alone, so runs repeat.

In a kernel, a Python float or int beside a float32 makes it float64. Write `like(x, 0.5)`.
numba-cuda cannot type `:=` in a condition.
"""
