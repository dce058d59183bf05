"""Chooses between a backend's native operation and the lowerings, and runs the choice."""

from collections.abc import Callable
from functools import partial
from typing import Any

from transom.backends.base import Array, Backend
from transom.geometry.call import Call
from transom.lowering import (
    adaptive,
    convolution,
    flat,
    native,
    patches,
    planes,
    pooling,
    splitting,
    transposed,
)
from transom.lowering.blocks import in_blocks


def run(b: Backend, call: Call, x: Array, *others: Any) -> Any:
    """Compute a call on canonical arrays that are all of one working dtype."""
    return b.execute(_run, call, x, others)


def _run(b: Backend, call: Call, x: Array, others: tuple[Any, ...]) -> Any:
    dtype = b.dtype(x)
    choice = choose(b, call, dtype)
    if choice == "native":
        return b.native(call, x, *others)
    b.check_fits(call.result_shape, dtype, "The result")
    return LOWERINGS[call.op][choice](b, call, x, *others)


def choose(b: Backend, call: Call, dtype: str) -> str:
    """Name what will run: "native", or one of the operation's `LOWERINGS`."""
    asked, lowerings = call.algorithm, LOWERINGS[call.op]
    if asked == "auto" and (preferred := b.prefers(call, dtype)):
        return preferred
    reason: str | None = f"{b.name} has no such algorithm"
    if asked == "auto" or asked in b.algorithms:
        reason = b.unsupported(call, dtype)
        if reason is None:
            return "native"
        if "padded native" in lowerings and b.unsupported(call.prepadded(), dtype) is None:
            return "padded native"
    if asked != "auto" and asked not in lowerings:
        raise ValueError(
            f"algorithm={asked!r} cannot serve this {call.op}: {reason}. Use algorithm='auto'."
        )
    return next(iter(lowerings)) if asked == "auto" else asked


def _poolings(separable: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {
        "separable": separable,
        "separable in blocks": partial(in_blocks, separable),
        "native, separable gradient": partial(native.with_gradient_of, separable, run),
    }


#: Each operation's lowerings by name. The first serves any call on any backend. The others run
#: where `algorithm` or a backend's `prefers` names them. Those that are given `run` work through
#: simpler calls, each of which gets its own choice.
LOWERINGS: dict[str, dict[str, Callable[..., Any]]] = {
    "patches": {
        "slices": patches.patches,
        "flat": flat.patches,
        "planes": planes.patches,
        "padded native": native.patches,
    },
    "fold": {
        "overlap-add": patches.fold,
        "flat": flat.fold,
        "planes": planes.fold,
        "padded native": native.fold,
    },
    "conv": {
        "direct": convolution.direct,
        "im2row": convolution.im2row,
        "through floats": partial(convolution.through_floats, run),
        "rows": splitting.by_rows,
        "groups": partial(splitting.by_groups, run),
        "space to batch": partial(splitting.space_to_batch, run),
        "padded native": native.padded,
        "native, direct gradient": partial(native.with_gradient_of, convolution.direct, run),
        "native, direct kernel gradient": partial(native.with_direct_kernel_gradient, run),
    },
    "conv_transpose": {
        "subkernels": partial(transposed.subkernels, run),
        "dilation": partial(transposed.dilation, run),
        "subkernel_matrix": partial(transposed.subkernel_matrix, run),
        "padded native": native.conv_transpose,
    },
    "conv_kernel_grad": {
        "direct": convolution.kernel_grad,
        "rows": splitting.by_rows,
        "groups": partial(splitting.by_groups, run),
        "padded native": native.padded,
    },
    "max_pool": {
        **_poolings(pooling.max_pool),
        "indices by axes": partial(pooling.max_pool_by_axes, run),
        "checked native": native.checked_max_pool,
        "checked native by axes": partial(native.checked_max_pool, by_axes=True),
    },
    "avg_pool": {
        **_poolings(pooling.avg_pool),
        "from sums": partial(pooling.avg_pool_from_sums, run),
        "native by axes": native.pool_by_axes,
    },
    "sum_pool": _poolings(pooling.sum_pool),
    "max_unpool": {"scatter": pooling.max_unpool},
    "adaptive_avg_pool": {"separable": adaptive.adaptive_avg_pool},
    "adaptive_max_pool": {"separable": adaptive.adaptive_max_pool},
}
