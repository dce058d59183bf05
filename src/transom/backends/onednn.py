"""The convolutions that oneDNN gets wrong, to which the frameworks leave them on a CPU.

It raises no error for them: it returns values that it never wrote, hangs or ends the process.
"""

from transom.geometry.axis import Axis
from transom.geometry.sizes import is_one, known
from transom.lowering.subsampled import subsamples
from transom.spec.call import Call

#: oneDNN takes channels in blocks of at most this many.
_BLOCK = 16


def unsupported(call: Call) -> str | None:
    """The faults that a step of its own avoids, which is `padded` or `subsampled`."""
    if any(known(a.pad[0]) and a.pad[0] >= a.extent for a in call.axes):
        return "oneDNN can crash on a window that lies wholly in the padding"
    if call.rank == 3 and _is_shallow(call.axes[0]):
        return "oneDNN gets the kernel's gradient wrong with this padding of a shallow volume"
    narrow = not (known(call.channels) and call.channels // call.groups >= _BLOCK)
    if narrow and subsamples(call):
        return "oneDNN overruns a buffer in the kernel's gradient of this strided 1x1 window"
    return None


def needs_spare_channel(call: Call) -> bool:
    """Whether it fails for having one channel in a group. A plain depthwise one does not."""
    lone = is_one(call.channels) or multiplies_channels(call)
    return lone and (_may_be_one_column(call) or _is_one_slice(call))


def multiplies_channels(call: Call) -> bool:
    """Whether it is depthwise with several filters for each channel, which fails in bfloat16."""
    return call.groups > 1 and call.groups == call.channels != call.filters


def kernel_grad_fails_in_bfloat16(call: Call) -> bool:
    """Whether the window is dilated, or it or its stride may be longer than the image."""
    return not all(
        a.dilation == 1 and known(a.size) and max(a.window, a.stride) <= a.size for a in call.axes
    )


def _is_shallow(depth: Axis) -> bool:
    """Whether it may be padded by more than its stride, and have no window clear of the padding."""
    pad = depth.pad[0] if known(depth.pad[0]) else depth.extent // 2  # The most that "same" adds.
    if not 1 < depth.stride < pad:
        return False
    return not (known(depth.size) and depth.size >= depth.extent + depth.stride)


def _may_be_one_column(call: Call) -> bool:
    """Whether the last axis may have a single window, and is strided while the one before isn't."""
    last = call.axes[-1]
    # A series of unknown length is left alone: it has passed in float32, and is seldom so short.
    single = is_one(last.output_size) or (call.rank > 1 and not known(last.output_size))
    return single and last.stride > 1 and all(axis.stride == 1 for axis in call.axes[-2:-1])


def _is_one_slice(call: Call) -> bool:
    """Whether it is a volume of depth 1, under a deeper window."""
    return call.rank == 3 and is_one(call.sizes[0]) and call.window[0] > 1
