"""How a thread of a Triton kernel finds its places in the arrays.

`V` is the kernel's variant. Loops over `dims` are unrolled, which is how one kernel serves every
rank.
"""

from typing import Any

import triton
import triton.language as tl


@triton.constexpr_function
def dtype_of(name: str) -> Any:
    return tl.dtype(name)


@triton.jit
def _divide(number: tl.tensor, dim: tl.tuple, V: tl.constexpr) -> Any:
    """`number // dim.size`. A GPU has no instruction for that, so 31 bits go by multiplication."""
    if V.offset == "int64":
        quotient = number // dim.size
    else:
        unsigned = number.to(tl.uint32)
        high = tl.umulhi(unsigned, dim.multiplier.to(tl.uint32) * 2) + unsigned
        quotient = (high >> dim.shift.to(tl.uint32)).to(tl.int32)
    return quotient


@triton.jit
def unravel(rest: tl.tensor, dims: tl.tuple, V: tl.constexpr) -> Any:
    """The coordinates of the places with some numbers, and their offsets in both arrays."""
    coordinates: tl.tuple = ()
    source, target = rest * 0, rest * 0
    for i in tl.static_range(len(dims)):
        coordinate = rest
        if i < len(dims) - 1:
            rest = _divide(rest, dims[i], V)
            coordinate -= rest * dims[i].size
        coordinates = coordinates + (coordinate,)
        source += coordinate * dims[i].source_stride
        target += coordinate * dims[i].target_stride
    return coordinates, source, target


@triton.jit
def locate(count: tl.tensor, dims: tl.tuple, V: tl.constexpr) -> Any:
    """Which of this program's places exist, and what `unravel` gives for them."""
    numbers = tl.program_id(0).to(dtype_of(V.offset)) * V.block + tl.arange(0, V.block)
    coordinates, source, target = unravel(numbers, dims, V)
    return numbers < count, coordinates, source, target


@triton.jit
def lanes_at(
    address: tl.tensor, DTYPE: tl.constexpr, offsets: tl.tensor, step: tl.tensor, V: tl.constexpr
) -> Any:
    """The pointers of all lanes. A vector's offsets count whole vectors."""
    lanes = tl.arange(0, V.lanes)[None, :].to(dtype_of(V.offset))
    start = address.to(tl.int64).to(tl.pointer_type(DTYPE))
    if V.vector:
        width: tl.constexpr = min(V.lanes * DTYPE.primitive_bitwidth // 8, 16)
        pointers = tl.multiple_of(start + offsets * V.lanes + lanes, [width, width])
    else:
        pointers = start + offsets + lanes * step
    return pointers
