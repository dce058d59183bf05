"""Why TensorFlow's own operations, or their gradients, would refuse a call or get it wrong."""

from math import prod

from transom.backends import onednn
from transom.backends.tensorflow.context import Context
from transom.geometry.axis import Axis
from transom.geometry.padding import named_padding
from transom.geometry.sizes import known
from transom.lowering.overflow import too_long_for_eigen
from transom.lowering.pooling import drifts
from transom.spec.call import Call

_NO_PADDING = "TensorFlow's own does not take this padding"
_NOT_PLAIN = "TensorFlow's own, or its gradient, lacks this dilation or these groups here"


def padding_name(call: Call) -> str | None:
    """TensorFlow's name for the call's padding."""
    if call.repeats or any(axis.overhang for axis in call.axes):
        return None
    if all(axis.pad == (0, 0) for axis in call.axes):
        return "VALID"
    if all(_is_same(axis) for axis in call.axes):
        return "SAME"
    added = all(known(*axis.pad) and min(axis.pad) >= 0 for axis in call.axes)
    return "EXPLICIT" if added else None


def _is_same(axis: Axis) -> bool:
    size = axis.size if known(axis.size) else None
    # With gaps between the windows, some of TensorFlow's kernels crop.
    fits = axis.stride <= axis.extent or axis.size == 1
    return fits and axis.pad == named_padding("same", size, axis.extent, axis.stride)


def is_depthwise(call: Call) -> bool:
    """Whether TensorFlow's depthwise operations fit the call."""
    first = call.axes[0].stride
    plain = all(axis.stride == first and axis.dilation == 1 for axis in call.axes)
    fits = plain and call.rank < 3 and not call.op.transposed
    return fits and 1 < call.groups == call.channels


def is_dilated(call: Call) -> bool:
    return any(axis.dilation > 1 for axis in call.axes)


def _is_plain(call: Call) -> bool:
    return is_depthwise(call) or (call.groups == 1 and not is_dilated(call))


def unfit_arrays(call: Call, dtype: str) -> str | None:
    if dtype not in ("float32", "float64"):
        return f"TensorFlow's own does not take {dtype}"
    if not 1 <= call.rank <= 3:
        return "TensorFlow's own takes one to three spatial axes"
    if 0 in (call.batch, call.channels, call.filters, *call.sizes):
        return "TensorFlow's own gives an empty array the wrong shape"
    return None


def conv(context: Context, call: Call, dtype: str) -> str | None:
    if reason := unfit_arrays(call, dtype):
        return reason
    padding = padding_name(call)
    if padding is None or (padding == "EXPLICIT" and call.rank == 3):
        return _NO_PADDING
    on_onednn = context.onednn and dtype == "float32" and padding != "EXPLICIT"
    if context.cpu and (context.xla or not on_onednn) and (reason := too_long_for_eigen(call)):
        return reason
    if on_onednn and (reason := _unfit_for_onednn(context, call)):
        return reason
    general = call.rank < 3 and (on_onednn or context.xla or not context.cpu)
    return None if general or _is_plain(call) else _NOT_PLAIN


def _unfit_for_onednn(context: Context, call: Call) -> str | None:
    return onednn.unsupported(call) if context.onednn and context.cpu and not context.xla else None


def conv_adjoint(context: Context, call: Call, dtype: str) -> str | None:
    """For the transposed convolution and the kernel gradient."""
    if reason := unfit_arrays(call, dtype):
        return reason
    if padding_name(call) not in ("SAME", "VALID"):
        return _NO_PADDING
    if context.cpu and (reason := too_long_for_eigen(call)):
        return reason
    return _unfit_for_onednn(context, call) if _is_plain(call) else _NOT_PLAIN


def avg_pool(context: Context, call: Call, dtype: str) -> str | None:
    return _unfit_means(call, dtype) or drifts(prod(call.window), dtype)


def avg_pool_by_axes(context: Context, call: Call, dtype: str) -> str | None:
    return _unfit_means(call, dtype) or drifts(sum(call.window), dtype)


def _unfit_means(call: Call, dtype: str) -> str | None:
    if reason := unfit_arrays(call, dtype):
        return reason
    padding = padding_name(call)
    if padding not in ("SAME", "VALID"):
        return _NO_PADDING
    if is_dilated(call) or (call.count_padding and padding != "VALID"):
        return "TensorFlow's own neither dilates nor counts padding"
    if padding == "SAME" and not all(known(a.size) and a.window <= a.size for a in call.axes):
        return "TensorFlow's own has the wrong gradient for a window longer than its axis"
    return "TensorFlow's own lacks float64" if call.rank == 3 and dtype == "float64" else None


def max_pool_by_axes(context: Context, call: Call, dtype: str) -> str | None:
    """Apart from the values that it gets wrong, which are looked for when it runs."""
    if call.return_indices or is_dilated(call):
        return "TensorFlow's own neither dilates nor gives the right indices"
    return unfit_arrays(call, dtype) or (None if all(map(_pads_maxima, call.axes)) else _NO_PADDING)


def max_pool(context: Context, call: Call, dtype: str) -> str | None:
    if call.rank == 3:
        return "on three axes, TensorFlow's own gives every element of a tie the whole gradient"
    return max_pool_by_axes(context, call, dtype)


def _pads_maxima(axis: Axis) -> bool:
    """Whether there is just padding to add, and every window holds some of the input."""
    if axis.ceil and not known(axis.size):
        return False
    return not known(*axis.pad) or 0 <= min(axis.pad) <= max(axis.pad) < axis.window
