"""The cost model that says where a kernel beats what JAX would otherwise run on a CPU.

It follows timings of random calls, in both layouts and at ranks 1 to 3. The kernels win at nearly
all sizes, but a call that XLA does in 0.1 ms would never repay the time to load or compile them.
"""

from collections.abc import Callable
from math import prod

from transom.geometry.sizes import known
from transom.spec import operations as ops
from transom.spec.call import IMAGE, PATCHES, Call, Operation

#: What XLA does in about that time: multiply-adds of a dense convolution, and elements to pool.
_LEAST_PRODUCTS, _LEAST_ELEMENTS = 1 << 20, 1 << 16
#: How many times as long it takes for a multiply-add with groups, over three or more spatial axes,
#: and with few channels or filters.
_GROUPED, _VOLUMES, _NARROW = 16, 8, 4
#: Fewer elements side by side than this leave most of a vector empty.
_SHORT = 8
#: XLA's matrix product is as fast as the kernels' if it has so many rows, terms and columns.
_WIDE = 512
#: Each phase of a transposed convolution is a job, so with more one product for all is faster.
_MOST_PHASES = 64
#: Where more windows hold each element, going one axis at a time beats visiting every tap.
_MOST_OVERLAP = 256


def is_fixed(call: Call) -> bool:
    """Whether all sizes are known, and neither the input nor the result is empty."""
    pads = [width for axis in call.axes for width in axis.pad]
    sizes = call.batch, call.channels, call.filters, *call.sizes
    return known(*sizes, *pads) and known(*call.positions) and all((*sizes, *call.positions))


def gains(call: Call) -> bool:
    """Whether the kernel is worth taking for a call that `is_fixed`."""
    if call.op.convolves:
        return _convolution(call)
    large = max(prod(IMAGE.shape(call)), prod(call.result_shape)) >= _LEAST_ELEMENTS
    return large and _OTHERS.get(call.op, _pooling)(call)


def _convolution(call: Call) -> bool:
    depth, width = call.channels // call.groups, call.filters // call.groups
    taps = prod(call.window)
    if call.op.transposed and call.phase_count > _MOST_PHASES:
        return False
    if taps == 1 and (depth == width == 1 or _is_large_matrix_product(call)):
        return False
    slowness = max(
        _GROUPED if call.groups > 1 or call.per_example else 1,
        _VOLUMES if call.rank > 2 else 1,
        _NARROW if min(depth, width) < _SHORT else 1,
    )
    products = call.batch * prod(call.positions) * taps * depth * call.filters
    return slowness * products >= _LEAST_PRODUCTS


def _is_large_matrix_product(call: Call) -> bool:
    """For a window of one. XLA would transpose the operands of the other two convolutions."""
    plain = call.op is ops.CONV and call.groups == 1 and all(a.stride == 1 for a in call.axes)
    least = min(call.batch * prod(call.positions), call.channels, call.filters)
    return plain and _has_channels_last(call) and least >= _WIDE


def _overlap(call: Call) -> int:
    return prod([-(-min(axis.window, axis.size) // axis.stride) for axis in call.axes])


def _has_channels_last(call: Call) -> bool:
    return call.memory_order[-1:] in ((), (len(call.result_shape) - 1,))


def _pooling(call: Call) -> bool:
    if call.return_indices:  # That kernel has nothing but channels to fill its lanes with.
        return call.channels >= _SHORT // 2 and _overlap(call) <= _MOST_OVERLAP
    if call.op.selects or call.bins:
        return True
    # The gradient of strided sums is a transposed convolution, which visits every tap.
    strided = any(axis.stride > 1 for axis in call.axes)
    return not (strided and _overlap(call) > _MOST_OVERLAP)


def _patches(call: Call) -> bool:
    innermost = PATCHES.shape(call)[(call.memory_order or [-1])[-1]]
    return innermost >= _SHORT or call.channels * prod(call.window) >= 4 * _SHORT


def _fold(call: Call) -> bool:
    """XLA fuses a few padded taps into one loop, and merely transposes windows that lie apart."""
    in_vectors = _has_channels_last(call) and call.channels >= _SHORT
    return _overlap(call) > 1 and (in_vectors or prod(call.window) > 64)


def _unpooling(call: Call) -> bool:
    """Without the channels last, each plane is a task."""
    return _has_channels_last(call) or prod(call.sizes) >= _SHORT**2


_OTHERS: dict[Operation, Callable[[Call], bool]] = {
    ops.PATCHES: _patches,
    ops.FOLD: _fold,
    ops.MAX_UNPOOL: _unpooling,
    ops.SCATTER_ADD: lambda call: True,
    ops.REDUCE: lambda call: True,
}
