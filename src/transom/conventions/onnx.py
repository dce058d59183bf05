"""The conventions of ONNX's operators, as ONNX Runtime computes them."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

from transom.conventions import torch
from transom.conventions.operation import Arguments, OperationSpec, Shapes, split_crop
from transom.conventions.settings import constant, each_axis, each_axis_or, longest, number, switch
from transom.geometry.arguments import option, show
from transom.geometry.padding import reach_of
from transom.geometry.sizes import known
from transom.geometry.window import Window

CHANNELS_FIRST = True
WINDOW = {"max_pool": "kernel_shape", "avg_pool": "kernel_shape", "patches": "block_shape"}
_AUTO_PADS = {"valid": "valid", "same_upper": "same", "same_lower": "same_lower"}

kernel_layout = torch.kernel_layout
patch_layout = torch.patch_layout


def rank_of(settings: Mapping[str, Any]) -> int | None:
    return longest(settings, ["kernel_shape", "block_shape", "strides", "dilations"])


def conv(
    shapes: Shapes,
    auto_pad: Any = "NOTSET",
    dilations: Any = None,
    group: Any = 1,
    pads: Any = None,
    strides: Any = None,
) -> OperationSpec:
    layout = kernel_layout("conv", shapes.rank)
    window = _window(shapes.window(layout), auto_pad, dilations, pads, strides)
    return OperationSpec("conv", window, layout, number("group", group))


def conv_transpose(
    shapes: Shapes,
    auto_pad: Any = "NOTSET",
    dilations: Any = None,
    group: Any = 1,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> OperationSpec:
    rank, layout = shapes.rank, kernel_layout("conv_transpose", shapes.rank)
    window = _window(shapes.window(layout), auto_pad, dilations, pads, strides)
    extra = each_axis_or(0, "output_padding", output_padding, rank, 0)
    wanted = constant("output_shape", output_shape)
    if isinstance(wanted, tuple) and len(wanted) in (0, rank + 2):
        wanted = wanted[2:] or None
    if wanted is not None:
        wanted = each_axis("output_shape", wanted, rank)
        if not known(*shapes.sizes):
            raise ValueError(
                f"output_shape={show(wanted)} crops by an amount that depends on the input's "
                "size, which is unknown. Give input_shape, or pads in place of output_shape."
            )
    crop = []
    for i, (extent, stride) in enumerate(zip(window.extent, window.stride)):
        if wanted is not None:
            total = reach_of(shapes.sizes[i], stride, extent) + extra[i] - wanted[i]
        elif window.padding in ("same", "same_lower"):
            total = max(extent + extra[i] - stride, 0)
        else:
            low, high = (0, 0) if isinstance(window.padding, str) else window.padding[i]
            crop.append((low, high - extra[i]))
            continue
        low = split_crop(max(total, 0))[0 if window.padding == "same" else 1]
        crop.append((low, total - low - extra[i]))
    window = replace(window, padding=tuple(crop))
    return OperationSpec(
        "conv_transpose", window, layout, number("group", group), output_size=wanted
    )


def max_pool(
    shapes: Shapes,
    kernel_shape: Any,
    auto_pad: Any = "NOTSET",
    ceil_mode: Any = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> OperationSpec:
    size = each_axis("kernel_shape", kernel_shape, shapes.rank)
    window = _window(size, auto_pad, dilations, pads, strides)
    ceil = switch("ceil_mode", ceil_mode) and window.padding not in ("same", "same_lower")
    return OperationSpec("max_pool", replace(window, ceil=ceil))


def avg_pool(
    shapes: Shapes,
    kernel_shape: Any,
    auto_pad: Any = "NOTSET",
    ceil_mode: Any = 0,
    count_include_pad: Any = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> OperationSpec:
    window = max_pool(shapes, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides).window
    counted = switch("count_include_pad", count_include_pad)
    return OperationSpec("avg_pool", window, count_padding=counted)


def patches(
    shapes: Shapes, block_shape: Any, dilations: Any = None, pads: Any = None, strides: Any = None
) -> OperationSpec:
    """ONNX cuts no patches, so these are the ones that `Col2Im` folds."""
    size = each_axis("block_shape", block_shape, shapes.rank)
    window = _window(size, "NOTSET", dilations, pads, strides)
    return OperationSpec("patches", window, patch_layout=patch_layout(shapes.rank))


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    op, window, pads = operation.op, operation.window, operation.pads
    pooling = op in ("max_pool", "avg_pool")
    if op == "patches" or (pooling and operation.rank > 3):
        return None
    result: Arguments = {
        "kernel_shape": list(window.shape),
        "strides": list(window.stride),
        "dilations": list(window.dilation),
    }
    if op == "conv_transpose" and pads is not None:
        extra = [max(-high, 0) for _, high in pads]
        if any(low < 0 or e >= s for (low, _), e, s in zip(pads, extra, window.stride)):
            return None
        pads = tuple([(low, max(high, 0)) for low, high in pads])
        result["output_padding"] = extra
    elif pads is None:
        # ONNX Runtime refuses or misplaces SAME with a dilation, or with gaps between windows.
        if operation.dilated or any(s > k for s, k in zip(window.stride, window.shape)):
            return None
        result["auto_pad"] = "SAME_UPPER" if window.padding == "same" else "SAME_LOWER"
    elif not operation.pads_within([k - 1 if pooling else inf for k in window.shape]):
        return None
    if pads is not None:
        result["pads"] = [pair[side] for side in (0, 1) for pair in pads]
    if not pooling:
        return {**result, "group": operation.groups}
    result["ceil_mode"] = int(window.ceil)
    if op == "avg_pool":
        result["count_include_pad"] = int(operation.count_padding)
    return result


def _window(
    size: tuple[int, ...], auto_pad: Any, dilations: Any, pads: Any, strides: Any
) -> Window:
    rank = len(size)
    auto_pad = auto_pad.decode("ascii", "replace") if isinstance(auto_pad, bytes) else auto_pad
    auto_pad = "NOTSET" if auto_pad is None else auto_pad
    name = option("auto_pad", auto_pad, ("notset", *_AUTO_PADS))
    listed = constant("pads", pads)
    if isinstance(listed, tuple) and len(listed) not in (0, 2 * rank):
        raise ValueError(
            f"pads={show(listed)} has {len(listed)} entries, but {rank} spatial axes take "
            f"{2 * rank}. List the low padding of every axis, then the high."
        )
    widths = each_axis_or(0, "pads", listed, 2 * rank, 0)
    if name != "notset" and any(widths):
        raise ValueError(f"pads={show(listed)} cannot go with auto_pad={show(auto_pad)}. Pass one.")
    return Window(
        size,
        each_axis_or(1, "strides", strides, rank),
        each_axis_or(1, "dilations", dilations, rank),
        _AUTO_PADS.get(name) or tuple(zip(widths[:rank], widths[rank:])),
    )
