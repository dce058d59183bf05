"""The convolutions that oneDNN gets wrong, to which PyTorch and TensorFlow leave them on a CPU.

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


def fails_channels_last(call: Call) -> bool:
    """Whether a group has one channel, and the last axis is strided and has a single window."""
    last = call.axes[-1]
    return call.channels == call.groups and last.stride > 1 and is_one(last.output_size)


def fails_in_bfloat16(call: Call) -> bool:
    """Whether it is depthwise, with several filters for each channel."""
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
