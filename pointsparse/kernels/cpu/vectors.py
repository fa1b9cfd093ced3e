"""LLVM code on vectors, for the kernels' intrinsics. Clear Numba's cache after editing it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

I32, I64 = ir.IntType(32), ir.IntType(64)
TO_L1, TO_L2 = 3, 2


class VectorCode:
    """`args` are an intrinsic's arguments, with each array opened to its `data` and `shape`."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.b = context, builder
        self.args = [
            context.make_array(kind)(context, builder, arg)
            if isinstance(kind, types.Array)
            else arg
            for kind, arg in zip(signature.args, args, strict=True)
        ]

    def size(self, array: Any, axis: int) -> Any:
        return self.b.extract_value(array.shape, axis)

    def spread(self, value: Any, lanes: int) -> Any:
        one = self.b.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
        return self.b.shuffle_vector(one, one, ir.VectorType(I32, lanes)(None))

    def fma(self, first: Any, second: Any, addend: Any) -> Any:
        """`first` may be a Python float."""
        vector = addend.type
        name = f"llvm.fmuladd.v{vector.count}f{8 * self.context.get_abi_sizeof(vector.element)}"
        kind = ir.FunctionType(vector, [vector] * 3)
        first = vector([first] * vector.count) if isinstance(first, float) else first
        return self.b.call(
            cgutils.get_or_insert_function(self.b.module, kind, name), [first, second, addend]
        )

    def prefetch(self, pointer: Any, level: int = TO_L1) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
        function = cgutils.get_or_insert_function(self.b.module, kind, "llvm.prefetch.p0")
        self.b.call(
            function, [self.b.bitcast(pointer, cgutils.voidptr_t), *map(I32, (0, level, 1))]
        )
