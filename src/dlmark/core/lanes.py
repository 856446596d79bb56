"""Compiled: one vector operation that Numba's loops do not give. LLVM fits it to the processor."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

LANES = 64
lowest_lane: Any = trailing_zeros


def _lanes_at_least(_typing: Any, values: Any, _first: Any, _bar: Any) -> Any:
    """A word whose bit n says whether `values[first + n] >= bar`, for contiguous int32 values."""

    def build(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, first, bar = arguments
        word = ir.IntType(32)
        vector = ir.VectorType(word, LANES)
        start = builder.gep(context.make_array(values)(context, builder, array).data, [first])
        loaded = builder.load(builder.bitcast(start, vector.as_pointer()), align=4)
        one = builder.insert_element(vector(None), bar, word(0))
        bars = builder.shuffle_vector(one, one, vector(None))
        return builder.bitcast(builder.icmp_signed(">=", loaded, bars), ir.IntType(LANES))

    if values == types.int32[::1]:
        return types.uint64(values, types.int64, types.int32), build
    return None


lanes_at_least: Any = intrinsic(_lanes_at_least)
