"""Chooses between a backend's native operation and the lowerings, and runs the choice."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from transom.backends.base import Array, Backend
from transom.geometry.call import Call
from transom.lowering import (
    adaptive,
    convolution,
    flat,
    hybrid,
    patches,
    planes,
    pooling,
    splitting,
    transposed,
)
from transom.lowering.blocks import in_blocks
from transom.lowering.padding import pad_image, unpad

#: The operations that can have their padding done for them.
_PREPADDED = ("patches", "fold", "conv", "conv_transpose", "conv_kernel_grad")


def choose(b: Backend, call: Call, dtype: str) -> str:
    """Name what will run: "native", "padded native", or one of the operation's `LOWERINGS`."""
    asked = call.algorithm
    if asked == "auto" and (preferred := b.prefers(call, dtype)):
        return preferred
    reason: str | None = f"{b.name} has no such algorithm"
    if asked == "auto" or asked in b.algorithms:
        reason = b.unsupported(call, dtype)
        if reason is None:
            return "native"
        if call.op in _PREPADDED and b.unsupported(call.prepadded(), dtype) is None:
            return "padded native"
    lowerings = LOWERINGS[call.op]
    if asked != "auto" and asked not in lowerings:
        raise ValueError(
            f"algorithm={asked!r} cannot serve this {call.op}: {reason}. Use algorithm='auto'."
        )
    return next(iter(lowerings)) if asked == "auto" else asked


def run(b: Backend, call: Call, x: Array, *others: Any) -> Any:
    """Compute a call on canonical arrays that are all of one working dtype."""
    return b.execute(_run, call, x, others)


def _run(b: Backend, call: Call, x: Array, others: tuple[Any, ...]) -> Any:
    dtype = b.dtype(x)
    choice = choose(b, call, dtype)
    if choice == "native":
        return b.native(call, x, *others)
    b.check_fits(call.result_shape, dtype, "The result")
    if choice != "padded native":
        return LOWERINGS[call.op][choice](b, call, x, *others)
    if call.op == "fold":
        return unpad(b, b.native(call.prepadded(), x), call.axes, call.pad_mode)
    if call.op == "conv_transpose":
        image = unpad(b, b.native(call.prepadded(), x, others[0], None), call.axes)
        return convolution.add_bias(image, others[1] if len(others) > 1 else None)
    padded = pad_image(b, call, x, *(others if call.op == "patches" else ()))
    return b.native(call.prepadded(), padded, *others)


def _mean_from_sums(b: Backend, call: Call, x: Array) -> Array:
    return pooling.divide_by_count(b, call, run(b, replace(call, op="sum_pool"), x))


def _poolings(separable: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {
        "separable": separable,
        "separable in blocks": partial(in_blocks, separable),
        "native, separable gradient": partial(hybrid.pool, separable),
    }


#: Each operation's lowerings by name, the default first.
LOWERINGS: dict[str, dict[str, Callable[..., Any]]] = {
    "patches": {"slices": patches.patches, "flat": flat.patches, "planes": planes.patches},
    "fold": {"overlap-add": patches.fold, "flat": flat.fold, "planes": planes.fold},
    "conv": {
        "direct": convolution.direct,
        "im2row": convolution.im2row,
        "rows": splitting.by_rows,
        "groups": partial(splitting.by_groups, run),
        "space to batch": partial(splitting.space_to_batch, run),
        "native, direct kernel gradient": hybrid.conv,
    },
    "conv_transpose": {
        "subkernels": partial(transposed.subkernels, run),
        "dilation": partial(transposed.dilation, run),
        "subkernel_matrix": partial(transposed.subkernel_matrix, run),
    },
    "conv_kernel_grad": {
        "direct": convolution.kernel_grad,
        "rows": splitting.by_rows,
        "groups": partial(splitting.by_groups, run),
    },
    "max_pool": {
        **_poolings(pooling.max_pool),
        "indices by axes": partial(pooling.max_pool_by_axes, run),
        "checked native": pooling.checked_max_pool,
        "checked native by axes": partial(pooling.checked_max_pool, by_axes=True),
    },
    "avg_pool": {
        **_poolings(pooling.avg_pool),
        "from sums": _mean_from_sums,
        "native by axes": pooling.native_by_axes,
    },
    "sum_pool": _poolings(pooling.sum_pool),
    "max_unpool": {"scatter": pooling.max_unpool},
    "adaptive_avg_pool": {"separable": adaptive.adaptive_avg_pool},
    "adaptive_max_pool": {"separable": adaptive.adaptive_max_pool},
}
