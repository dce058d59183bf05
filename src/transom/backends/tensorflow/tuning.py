"""How TensorFlow computes calls: its own operations, and the lowerings that run in their place."""

from functools import partial
from math import prod

import tensorflow as tf

from transom.backends.graph import MOST_TRACED_TAPS
from transom.backends.tensorflow import native as own
from transom.backends.tensorflow import support
from transom.backends.tensorflow.context import Context
from transom.geometry.sizes import known, product
from transom.lowering import catalog
from transom.lowering.padded import padded
from transom.lowering.subsampled import subsampled
from transom.spec import operations as ops
from transom.spec.backend import Array
from transom.spec.call import Call
from transom.spec.implementation import Cost, Implementation, Tuning, by_operation, native

#: Up to this many groups are convolved one by one.
_MOST_GROUPS = 64
#: Up to this many channels and taps a side, patches are cut fastest as whole planes.
_MOST_PLANE_CHANNELS, _MOST_PLANES = 7, 15
#: The multiply-adds of one example that outweigh a turn of a loop.
_LEAST_LOOPED_WORK = 200_000
#: From this many windows over each element on, pooling one axis at a time is faster on a CPU.
_WIDE_MEANS, _WIDE_MAXIMA = 64, 16

_CONVOLUTIONS = [
    native(ops.CONV, own.conv, support.conv),
    native(ops.CONV_TRANSPOSE, own.transpose, support.conv_adjoint),
    native(ops.CONV_KERNEL_GRAD, own.kernel_grad, support.conv_adjoint),
]
_PADDED = {each.op: padded(each) for each in _CONVOLUTIONS}
_MEANS_BY_AXES = Implementation(
    ops.AVG_POOL, "native by axes", partial(own.by_axes, own.avg_pool), support.avg_pool_by_axes
)
_MAXIMA = Implementation(
    ops.MAX_POOL, "checked native", partial(own.checked, own.max_pool), support.max_pool
)
_MAXIMA_BY_AXES = Implementation(
    ops.MAX_POOL,
    "checked native by axes",
    partial(own.checked, partial(own.by_axes, own.max_pool)),
    support.max_pool_by_axes,
)


def _outside_xla(context: Context, call: Call, dtype: str) -> bool:
    return not context.xla  # XLA fuses slices, and its scatter is slow.


def _suits_planes(context: Context, call: Call, dtype: str) -> bool:
    narrow = known(call.channels) and 0 < call.channels <= _MOST_PLANE_CHANNELS
    return not context.xla and narrow and all(size <= _MOST_PLANES for size in call.window)


def _overlap(call: Call) -> float:
    return prod([axis.window / axis.stride for axis in call.axes])


def _suits_maxima(context: Context, call: Call, dtype: str) -> bool:
    return not context.xla and prod(call.window) > 1


def _suits_maxima_by_axes(context: Context, call: Call, dtype: str) -> bool:
    apart = call.rank == 3 or (context.cpu and _overlap(call) >= _WIDE_MAXIMA)
    return apart and _suits_maxima(context, call, dtype)


def _suits_means_by_axes(context: Context, call: Call, dtype: str) -> bool:
    if context.xla:
        return False
    wide = context.cpu and _overlap(call) >= _WIDE_MEANS
    return wide or (call.rank == 2 and support.avg_pool(context, call, dtype) is not None)


def _suits_separable_means(context: Context, call: Call, dtype: str) -> bool:
    # LiteRT has no pooling of three axes.
    return context.cpu and (call.rank == 3 or _overlap(call) >= _WIDE_MEANS)


def _is_too_small_to_loop(context: Context, call: Call, dtype: str) -> bool:
    """The native operation takes one kernel, so a batch of them needs a loop over the examples."""
    if not call.per_example or prod(call.window) > MOST_TRACED_TAPS:
        return False
    if _PADDED[call.op].unsupported(context, call, dtype):
        return False
    if not context.cpu:
        return True  # An accelerator wants the whole batch at once.
    work = product([*call.positions, *call.kernel_shape[1:]])
    return known(work) and work < _LEAST_LOOPED_WORK


def _has_many_phases(context: Context, call: Call, dtype: str) -> bool:
    return call.phase_count > (64 if support.is_dilated(call) else 4)


def _lacks_dilation(context: Context, call: Call, dtype: str) -> bool:
    return support.is_dilated(call) and not support.unfit_arrays(call, dtype)


def _lacks_groups(context: Context, call: Call, dtype: str) -> bool:
    if support.is_dilated(call) or support.unfit_arrays(call, dtype):
        return False
    narrow = call.groups == call.channels and prod(call.window) <= MOST_TRACED_TAPS
    return 1 < call.groups <= _MOST_GROUPS and not narrow


def _traces_many_taps(context: Context, call: Call, dtype: str) -> bool:
    return not context.eager and prod(call.window) > MOST_TRACED_TAPS


def _keeping_nan(x: Array, y: Array) -> Array:
    """`y`, or NaN where `x` is. XLA's maximum and minimum drop a NaN."""
    return tf.where(tf.not_equal(x, x), x, y) if Context.of(x).xla else y


def _relu(x: Array) -> Array:
    """TensorFlow's own may make 0 of a NaN. In a tie, the gradient goes to the first operand."""
    return _keeping_nan(x, tf.maximum(tf.zeros((), x.dtype), x))


def _relu6(x: Array) -> Array:
    return _keeping_nan(x, tf.minimum(tf.constant(6, x.dtype), _relu(x)))


TUNING = Tuning(
    by_operation(
        [
            *_CONVOLUTIONS,
            *_PADDED.values(),
            *map(subsampled, _CONVOLUTIONS),
            native(ops.AVG_POOL, own.avg_pool, support.avg_pool),
            catalog.PLANES_PATCHES.costing(Cost.TUNED, _suits_planes),
            catalog.PLANES_FOLD.costing(Cost.TUNED, _suits_planes),
            catalog.FLAT_PATCHES.costing(Cost.TUNED, _outside_xla),
            catalog.FLAT_FOLD.costing(Cost.TUNED, _outside_xla),
            _MAXIMA_BY_AXES.costing(Cost.TUNED, _suits_maxima_by_axes),
            _MAXIMA.costing(Cost.TUNED, _suits_maxima),
            _MEANS_BY_AXES.costing(Cost.TUNED, _suits_means_by_axes),
            catalog.SEPARABLE_AVG.costing(Cost.TUNED, _suits_separable_means),
            catalog.DIRECT.costing(Cost.TUNED, _is_too_small_to_loop),
            catalog.DIRECT_GRAD.costing(Cost.TUNED, _is_too_small_to_loop),
            catalog.SUBKERNEL_MATRIX.costing(Cost.FALLBACK, _has_many_phases),
            catalog.SPACE_TO_BATCH.costing(Cost.FALLBACK, _lacks_dilation),
            catalog.GROUPS.costing(Cost.FALLBACK, _lacks_groups),
            catalog.GROUPS_GRAD.costing(Cost.FALLBACK, _lacks_groups),
            catalog.ROWS.costing(Cost.FALLBACK, _traces_many_taps),
            catalog.ROWS_GRAD.costing(Cost.FALLBACK, _traces_many_taps),
        ]
    ),
    {
        "relu": _relu,
        "relu6": _relu6,
        "silu": lambda x: x * tf.sigmoid(x),
        "gelu": tf.nn.gelu,
        "hardswish": lambda x: x * (_relu6(x + 3) / 6),
        "sigmoid": tf.sigmoid,
        "tanh": tf.tanh,
        # TensorFlow's own rounds the slope to float32.
        "leaky_relu": lambda x, slope: tf.where(x > 0, x, x * slope),
    },
)
