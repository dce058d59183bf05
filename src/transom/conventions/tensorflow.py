"""The conventions of `tf.nn` and of TensorFlow's patch extraction."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any

from transom.conventions.operation import (
    Arguments,
    OperationSpec,
    Shapes,
    image_layout,
    layout_refusal,
    spatial_letters,
    split_crop,
)
from transom.conventions.settings import constant, each_axis, each_axis_or, longest, number, pairs
from transom.geometry.arguments import option, show
from transom.geometry.padding import Pair
from transom.geometry.sizes import known
from transom.geometry.window import Window

CHANNELS_FIRST = False
WINDOW = {"max_pool": "ksize", "avg_pool": "ksize", "patches": "sizes"}
PADDINGS = ("valid", "same")


def rank_of(settings: Mapping[str, Any]) -> int | None:
    if isinstance(settings.get("data_format"), str):
        return len(settings["data_format"]) - 2
    names = ["ksize", "sizes", "ksizes", "strides"]
    count = longest(settings, names)
    if count is None or count == 1:
        return None
    if count == 3:
        # [1, k, 1] is the long form for one axis; any other three entries are three axes.
        values = [constant(name, settings.get(name)) for name in names]
        triples = [value for value in values if isinstance(value, tuple) and len(value) == 3]
        return 1 if all(value[::2] == (1, 1) for value in triples) else 3
    return 2 if count == 2 else count - 2


def check_layout(settings: Mapping[str, Any], rank: int) -> None:
    if is_channels_first(settings.get("data_format"), rank):
        raise layout_refusal("data_format", settings["data_format"], image_layout(rank, False))


def is_channels_first(data_format: Any, rank: int) -> bool:
    formats = [image_layout(rank, first) for first in (False, True)]
    # conv1d also takes the names of the 2-D operation that it runs on.
    formats += ["NHWC", "NCHW"] * (rank == 1)
    if data_format is not None and not (isinstance(data_format, str) and data_format in formats):
        raise ValueError(
            f"data_format={show(data_format)} is no format for {rank} spatial axes. "
            f"Use {formats[0]!r} or {formats[1]!r}."
        )
    return data_format in formats[1::2]


def kernel_layout(op: str, rank: int) -> str:
    return spatial_letters(rank) + ("IO" if op == "conv" else "OI")


def patch_layout(rank: int) -> str:
    space = spatial_letters(rank)
    return f"N{space}({space.lower()}C)"


def conv(
    shapes: Shapes,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: Any = None,
    dilations: Any = None,
    stride: Any = None,
) -> OperationSpec:
    if stride is not None and strides is not None:
        raise TypeError("stride is conv1d's name for strides, and both are given. Pass one.")
    layout = kernel_layout("conv", shapes.rank)
    step = ("strides", strides) if stride is None else ("stride", stride)
    window = _window(shapes.window(layout), step, ("dilations", dilations), padding, data_format)
    return OperationSpec("conv", window, layout, shapes.groups_filling(shapes.channels))


def conv_transpose(
    shapes: Shapes,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: Any = None,
    dilations: Any = None,
) -> OperationSpec:
    layout = kernel_layout("conv_transpose", shapes.rank)
    steps = ("strides", strides), ("dilations", dilations)
    window = _window(shapes.window(layout), *steps, padding, data_format)
    # The batch size is that of the input, so it alone may be traced.
    listed = isinstance(output_shape, list | tuple) and len(output_shape) > 0
    if listed and hasattr(output_shape[0], "dtype"):
        output_shape = (None, *output_shape[1:])
    wanted = constant("output_shape", output_shape)
    if not isinstance(wanted, tuple) or len(wanted) != shapes.rank + 2:
        raise ValueError(
            f"output_shape={show(wanted)} must have {shapes.rank + 2} entries. "
            "Give the result's batch size, spatial sizes and channels."
        )
    if known(wanted[0], shapes.batch) and wanted[0] not in (-1, shapes.batch):
        raise ValueError(
            f"output_shape={show(wanted)} has a batch of {wanted[0]}, but the input has "
            f"{shapes.batch}. Make them equal."
        )
    first = is_channels_first(data_format, shapes.rank)
    channels = number("output_shape", wanted[1 if first else -1])
    sizes = each_axis("output_shape", wanted[2:] if first else wanted[1:-1], shapes.rank)
    groups = shapes.groups_filling(channels)
    return OperationSpec("conv_transpose", window, layout, groups, output_size=sizes)


def max_pool(
    shapes: Shapes, ksize: Any, strides: Any, padding: Any, data_format: Any = None
) -> OperationSpec:
    size = _spatial("ksize", ksize, shapes.rank, data_format)
    window = _window(size, ("strides", strides), ("dilations", 1), padding, data_format)
    return OperationSpec("max_pool", window)


def avg_pool(
    shapes: Shapes, ksize: Any, strides: Any, padding: Any, data_format: Any = None
) -> OperationSpec:
    padding = option("padding", padding, PADDINGS)
    return replace(max_pool(shapes, ksize, strides, padding, data_format), op="avg_pool")


def patches(
    shapes: Shapes,
    strides: Any,
    padding: Any,
    sizes: Any = None,
    rates: Any = None,
    ksizes: Any = None,
) -> OperationSpec:
    if (sizes is None) == (ksizes is None):
        raise TypeError("Give the window once: as sizes or as ksizes.")
    name, value = ("ksizes", ksizes) if sizes is None else ("sizes", sizes)
    size = _spatial(name, value, shapes.rank, None)
    padding = option("padding", padding, PADDINGS)
    window = _window(size, ("strides", strides), ("rates", rates), padding, None)
    return OperationSpec("patches", window, patch_layout=patch_layout(shapes.rank))


def named_padding_of(operation: OperationSpec) -> str | None:
    """Either "valid" or "same", if TensorFlow's padding of that name is right for the operation."""
    name, window = operation.padding_among("valid", "same"), operation.window
    # Its 3-D operations crop the input, where they should add nothing, if windows leave gaps.
    gaps = operation.rank == 3 and any(s > e for s, e in zip(window.stride, window.extent))
    return None if window.ceil or (name == "same" and gaps) else name


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    op, window, rank = operation.op, operation.window, operation.rank
    if rank > 3 or window.ceil:
        return None
    strides, dilations = [1, *window.stride, 1], [1, *window.dilation, 1]
    if op == "conv_transpose":
        return _write_transposed(operation, shapes, {"strides": strides})
    padding: Any = (named_padding_of(operation) or "").upper()
    limits: Arguments = {"conv": [inf] * rank, "max_pool": [k - 1 for k in window.shape]}
    if not padding and rank == 2 and op in limits and operation.pads_within(limits[op]):
        padding = [[0, 0], *map(list, operation.pads or ()), [0, 0]]
    if not padding:
        return None
    if operation.depthwise:
        return {"strides": strides, "padding": padding, "dilations": list(window.dilation)}
    if op == "conv":
        name = "stride" if rank == 1 else "strides"
        return {name: strides, "padding": padding, "dilations": dilations}
    size, rest = [1, *window.shape, 1], {"strides": strides, "padding": padding}
    if op == "patches" and rank == 2:
        return {"sizes": size, "strides": strides, "rates": dilations, "padding": padding}
    if operation.dilated or operation.count_padding or (op == "patches" and rank == 1):
        return None
    return {"ksizes" if op == "patches" else "ksize": size, **rest}


def _write_transposed(
    operation: OperationSpec, shapes: Shapes, rest: Arguments
) -> Arguments | None:
    window, crop = operation.window, operation.pads or ()
    axes = window.bind_transposed(shapes.sizes)
    shape = [shapes.batch, *[axis.size for axis in axes], shapes.kernel[-2]]
    steps = list(zip(crop, window.stride, window.extent))
    if all(low == 0 <= -high < s for (low, high), s, _ in steps):
        return {"output_shape": shape, **rest, "padding": "VALID"}
    # Under SAME the result has from (n - 1) * stride + 1 to n * stride elements.
    if all(pad == split_crop(sum(pad)) and 0 < e - sum(pad) <= s and s <= e for pad, s, e in steps):
        return {"output_shape": shape, **rest, "padding": "SAME"}
    return None


def _spatial(name: str, value: Any, rank: int, data_format: Any) -> tuple[int, ...]:
    """Read one entry, one for each spatial axis, or one for every axis."""
    value = constant(name, value)
    if isinstance(value, tuple) and len(value) == rank + 2:
        value = _without_batch_and_channels(name, value, 1, data_format)
    return each_axis_or(1, name, value, rank)


def _without_batch_and_channels(
    name: str, value: tuple[Any, ...], neutral: Any, data_format: Any
) -> tuple[Any, ...]:
    first = is_channels_first(data_format, len(value) - 2)
    if value[0] != neutral or value[1 if first else -1] != neutral:
        raise ValueError(
            f"{name}={show(value)} acts on the batch or channel axis of "
            f"{image_layout(len(value) - 2, first)}. Put {neutral} in those two places."
        )
    return value[2:] if first else value[1:-1]


def _window(
    size: tuple[int, ...],
    stride: tuple[str, Any],
    dilation: tuple[str, Any],
    padding: Any,
    data_format: Any,
) -> Window:
    """`stride` and `dilation` come with their names, which differ between operations."""
    rank = len(size)
    pads: str | tuple[Pair, ...]
    if isinstance(padding, str):
        pads = option("padding", padding, PADDINGS)
    else:
        every = pairs("padding", padding, rank + 2, 0)
        pads = _without_batch_and_channels("padding", every, (0, 0), data_format)
    strides, dilations = [_spatial(*named, rank, data_format) for named in (stride, dilation)]
    return Window(size, strides, dilations, pads)
