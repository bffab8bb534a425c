"""Products of small float32 matrices, for use inside kernels.

At these sizes a BLAS call costs as much as its arithmetic, and the compiler does not keep a block of sums
in registers by itself. So the loops are written in LLVM's vector types, which it fits to any processor.
"""

from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

# A block of 6 × 16 sums fills twelve of AVX2's sixteen registers. The smaller ones take what is left over.
_ROWS, _COLUMNS = (6, 4, 2, 1), (16, 8, 4)
_FLOAT = ir.FloatType()
_MATRIX = types.Array(types.float32, 2, "A")


def _add_product(_: Any, out: Any, start: Any, a: Any, b: Any) -> Any:
    """out = start + a @ b. `start` may be `out`, or one row that stands for all.

    `a` may have any strides. The rows of the others must be contiguous, and a multiple of 4 long.
    """

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pairs = zip(signature.args, arguments, strict=True)
        pointers = [context.make_array(kind)(context, builder, value)._getpointer() for kind, value in pairs]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        function = cgutils.get_or_insert_function(builder.module, kind, "explore_add_product")
        if function.is_declaration:  # one copy serves every call, which keeps the compiler quick
            function.linkage = "linkonce_odr"
            function.attributes.add("noinline")
            body = ir.IRBuilder(function.append_basic_block())
            arrays = (context.make_array(_MATRIX)(context, body, ref=pointer) for pointer in function.args)
            _write_loops(body, *(_Matrix(body, array) for array in arrays))
        builder.call(function, pointers)

    return types.void(*[_MATRIX] * 4), call


add_product: Any = intrinsic(_add_product)


def _write_loops(builder: Any, out: "_Matrix", start: "_Matrix", a: "_Matrix", b: "_Matrix") -> None:
    for rows in _blocks(builder, out.rows, _ROWS):
        for columns in _blocks(builder, out.columns, _COLUMNS):
            vector = ir.VectorType(_FLOAT, len(columns))
            sums = [cgutils.alloca_once_value(builder, start.load(row, columns[0], vector)) for row in rows]
            with cgutils.for_range(builder, a.columns) as inner:
                factors = b.load(inner.index, columns[0], vector)
                for row, total in zip(rows, sums, strict=True):
                    scalar = _repeated(builder, a.load(row, inner.index, _FLOAT), len(columns))
                    term = builder.fmul(scalar, factors, flags=["contract"])
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
            for row, total in zip(rows, sums, strict=True):
                builder.store(builder.load(total), out.pointer(row, columns[0], vector), align=4)
    builder.ret_void()


class _Matrix:
    def __init__(self, builder: Any, array: Any) -> None:
        self._builder, self._data = builder, array.data
        self.rows, self.columns = cgutils.unpack_tuple(builder, array.shape)
        down, self._across = cgutils.unpack_tuple(builder, array.strides)
        self._down = builder.select(builder.icmp_signed("==", self.rows, down.type(1)), down.type(0), down)

    def pointer(self, row: Any, column: Any, kind: Any) -> Any:
        builder = self._builder
        offset = builder.add(builder.mul(row, self._down), builder.mul(column, self._across))
        return cgutils.pointer_add(builder, self._data, offset, kind.as_pointer())

    def load(self, row: Any, column: Any, kind: Any) -> Any:
        return self._builder.load(self.pointer(row, column, kind), align=4, typ=kind)


def _blocks(builder: Any, length: Any, sizes: tuple[int, ...]) -> Iterator[list[Any]]:
    """Writes a loop for each size, which together cover `length`. Yields a block's indices inside each."""
    done = length.type(0)
    for size in sizes:
        count = builder.udiv(builder.sub(length, done), length.type(size))
        with cgutils.for_range(builder, count) as loop:
            first = builder.add(done, builder.mul(loop.index, length.type(size)))
            yield [builder.add(first, length.type(offset)) for offset in range(size)]
        done = builder.add(done, builder.mul(count, length.type(size)))


def _repeated(builder: Any, scalar: Any, lanes: int) -> Any:
    vector = builder.insert_element(ir.VectorType(_FLOAT, lanes)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), lanes)(None))
