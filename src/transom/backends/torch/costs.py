"""Where a kernel beats PyTorch's own operation on a CPU. Shapes and settings alone decide it."""

from math import prod

from transom.backends.torch import team
from transom.backends.torch.context import Context
from transom.geometry.sizes import known
from transom.spec import operations as ops
from transom.spec.call import Call

#: A convolution of fewer multiply-adds, counting 16 for each element that it moves, gains nothing.
_LEAST_WORK = 1_000_000
#: Nor does any other call on fewer elements than this, or than the second where it has a gradient.
_LEAST_ELEMENTS, _LEAST_TRACKED = 1 << 15, 1 << 17
#: With sizes that a graph leaves open, a kernel of so many weights is taken to have enough work.
_LEAST_WEIGHTS = 4096
#: Packing weights that no cache holds pays only if each is then used at so many positions.
_MANY_WEIGHTS, _LEAST_USES = 1 << 16, 48
#: The shortest rows of strided windows that are worth packing for a grouped convolution.
_LEAST_ROW = 16
#: With no more channels in a group, a transposed convolution writes all its phases at once.
_SMALL_GROUP = 4
#: Finding indices tries every tap, which is too much where so many windows read each element.
_MOST_OVERLAP = 16


def gains(context: Context, call: Call, dtype: str) -> bool:
    if not (context.cpu and team.OPENMP):
        return False
    if not known(call.batch, call.channels, *call.sizes, *call.positions):
        return call.op.convolves and prod(call.kernel_shape[-call.rank - 2 :]) >= _LEAST_WEIGHTS
    # That of the result, which is that of the input.
    planar = call.memory_order[-1:] != (len(call.result_shape) - 1,)
    planar = planar and context.channels_last_ndim < 0
    if call.op.convolves:
        return _convolution_gains(call, dtype, planar)
    return _window_gains(call, context.tracked, planar)


def _convolution_gains(call: Call, dtype: str, planar: bool) -> bool:
    taps, uses = prod(call.window), call.batch * prod(call.positions)
    weights = taps * call.channels // call.groups * call.filters
    moved = call.batch * prod(call.sizes) * call.channels + uses * call.filters
    if uses * weights + 16 * moved < _LEAST_WORK:
        return False
    if call.op.transposed and (call.groups > 1 or call.per_example) and _mostly_padding(call):
        return False
    if dtype != "float32" or call.rank > 3 or call.per_example:
        return True  # oneDNN has nothing for these.
    if not planar or call.rank == 1:
        return True
    # Channels-first weights are transposed, and for a transposed convolution across their order.
    packs = taps > 1 and weights > _MANY_WEIGHTS
    if packs and uses < _LEAST_USES * (3 if call.op.transposed and call.rank == 2 else 1):
        return False
    if call.groups == 1 or call.op is ops.CONV_KERNEL_GRAD or all(a.stride == 1 for a in call.axes):
        return True
    # Groups have too little work to hide a stride's copies, of single elements or short rows.
    if call.op.transposed:
        small = max(call.channels, call.filters) <= _SMALL_GROUP * call.groups
        return small and all(axis.dilation == 1 for axis in call.axes)
    return call.positions[-1] >= _LEAST_ROW


def _mostly_padding(call: Call) -> bool:
    """Whether each phase of a transposed convolution would mostly multiply the padding."""
    return prod(call.sizes) > 2 * prod([axis.output_size * axis.stride for axis in call.axes])


def _window_gains(call: Call, tracked: bool, planar: bool) -> bool:
    elements = call.batch * prod(call.sizes) * call.channels
    if call.op is ops.SCATTER_ADD:
        return True  # Its forward call was worth a kernel, and PyTorch has no such operation.
    if elements * (1 if call.op.reduction else max(prod(call.window) // 4, 1)) < (
        _LEAST_TRACKED if tracked or not planar else _LEAST_ELEMENTS
    ):
        return False
    if call.op.reduction is None:
        return True
    if call.bins:  # One bin is a plain mean or maximum, which PyTorch is good at.
        return not tracked and prod(call.positions) > 1
    overlap = prod(call.window) // prod([axis.stride for axis in call.axes])
    if call.op.selects:
        return not (tracked or call.return_indices) or overlap <= _MOST_OVERLAP
    return planar or overlap > 1
