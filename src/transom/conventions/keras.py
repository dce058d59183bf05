"""The conventions of `keras.ops` and of Keras's layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transom.conventions import tensorflow
from transom.conventions.operation import (
    Arguments,
    OperationSpec,
    Shapes,
    layout_refusal,
    split_crop,
)
from transom.conventions.settings import constant, each_axis, each_axis_or, longest, number
from transom.conventions.tensorflow import PADDINGS
from transom.geometry.arguments import option, per_axis
from transom.geometry.padding import Pair
from transom.geometry.window import Window

CHANNELS_FIRST = False
WINDOW = {"max_pool": "pool_size", "avg_pool": "pool_size", "patches": "size"}
#: Left out, it would be whatever Keras's global setting is.
_LAYOUT = {"data_format": "channels_last"}

kernel_layout = tensorflow.kernel_layout
patch_layout = tensorflow.patch_layout


def rank_of(settings: Mapping[str, Any]) -> int | None:
    return longest(settings, ["pool_size", "size", "strides", "dilation_rate"])


def check_layout(settings: Mapping[str, Any], rank: int) -> None:
    if is_channels_first(settings.get("data_format")):
        raise layout_refusal("data_format", settings["data_format"], "'channels_last'")


def is_channels_first(data_format: Any) -> bool:
    formats = ("channels_last", "channels_first")
    return data_format is not None and option("data_format", data_format, formats) == formats[1]


def conv(
    shapes: Shapes,
    strides: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
    groups: Any = None,
) -> OperationSpec:
    layout = kernel_layout("conv", shapes.rank)
    padding = option("padding", padding, PADDINGS + ("causal",) * (shapes.rank == 1))
    window = _window(shapes.window(layout), strides, dilation_rate, padding)
    count = shapes.groups_filling(shapes.channels) if groups is None else number("groups", groups)
    return OperationSpec("conv", window, layout, count)


def conv_transpose(
    shapes: Shapes,
    strides: Any = 1,
    padding: Any = "valid",
    output_padding: Any = None,
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> OperationSpec:
    layout = kernel_layout("conv_transpose", shapes.rank)
    size = shapes.window(layout)
    window = transposed_window(size, strides, padding, output_padding, dilation_rate)
    return OperationSpec("conv_transpose", window, layout)


def transposed_window(
    size: tuple[int, ...], strides: Any, padding: Any, output_padding: Any, dilation_rate: Any
) -> Window:
    """The window of a transposed convolution, with its crop as pairs."""
    name = option("padding", padding, PADDINGS)
    window = _window(size, strides, dilation_rate, name)
    given = per_axis("output_padding", constant("output_padding", output_padding), len(size))
    extra = [None if entry is None else number("output_padding", entry, 0) for entry in given]
    crop = [_crop(name, *entry) for entry in zip(window.extent, window.stride, extra)]
    return replace(window, padding=tuple(crop))


def _crop(padding: str, extent: int, stride: int, output_padding: int | None) -> Pair:
    if padding == "valid":
        return 0, -(max(stride - extent, 0) if output_padding is None else output_padding)
    return split_crop(extent - (stride if output_padding is None else extent % 2 + output_padding))


def max_pool(
    shapes: Shapes,
    pool_size: Any,
    strides: Any = None,
    padding: Any = "valid",
    data_format: Any = None,
) -> OperationSpec:
    size = each_axis("pool_size", pool_size, shapes.rank)
    strides = each_axis_or(size, "strides", strides, shapes.rank)
    return OperationSpec(
        "max_pool", _window(size, strides, 1, option("padding", padding, PADDINGS))
    )


def avg_pool(
    shapes: Shapes,
    pool_size: Any,
    strides: Any = None,
    padding: Any = "valid",
    data_format: Any = None,
) -> OperationSpec:
    return replace(max_pool(shapes, pool_size, strides, padding), op="avg_pool")


def patches(
    shapes: Shapes,
    size: Any,
    strides: Any = None,
    dilation_rate: Any = 1,
    padding: Any = "valid",
    data_format: Any = None,
) -> OperationSpec:
    size = each_axis("size", size, shapes.rank)
    strides = each_axis_or(size, "strides", strides, shapes.rank)
    window = _window(size, strides, dilation_rate, option("padding", padding, PADDINGS))
    space = shapes.letters
    first = is_channels_first(data_format)
    layout = f"N({space.lower()}C){space}" if first else patch_layout(shapes.rank)
    return OperationSpec("patches", window, patch_layout=layout)


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    """Arguments that serve on every backend, of which TensorFlow takes the fewest."""
    op, window = operation.op, operation.window
    if operation.rank > 3:
        return None
    if op == "conv_transpose":
        return _write_transposed(window)
    padding = tensorflow.named_padding_of(operation)
    if padding is None or operation.count_padding:
        return None
    result: Arguments = {"strides": window.stride, "padding": padding, **_LAYOUT}
    if op in ("max_pool", "avg_pool"):
        return None if operation.dilated else {"pool_size": window.shape, **result}
    result["dilation_rate"] = window.dilation
    if op == "conv":
        return result
    return {"size": window.shape, **result} if operation.rank > 1 else None


def _write_transposed(window: Window) -> Arguments | None:
    crop: Any = window.padding
    # On TensorFlow a convolution of the result must give back the input's size.
    valid = tuple([-sum(pair) for pair in crop])
    same = tuple([e - e % 2 - sum(pair) for pair, e in zip(crop, window.extent)])
    choices: list[tuple[str, Any]] = [("valid", None), ("same", None)]
    if all(0 <= extra < s for extra, s in zip(valid, window.stride)):
        choices.append(("valid", valid))
    if all(1 - e % 2 <= extra < s for extra, e, s in zip(same, window.extent, window.stride)):
        choices.append(("same", same))
    for padding, extra in choices:
        if window == transposed_window(
            window.shape, window.stride, padding, extra, window.dilation
        ):
            return {
                "strides": window.stride,
                "padding": padding,
                "output_padding": extra,
                "dilation_rate": window.dilation,
                **_LAYOUT,
            }
    return None


def _window(size: tuple[int, ...], strides: Any, dilation_rate: Any, padding: str) -> Window:
    stride = each_axis("strides", strides, len(size))
    return Window(size, stride, each_axis("dilation_rate", dilation_rate, len(size)), padding)
