"""Transom's own settings, on channels-last arrays, in the form of the other libraries'."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transom.conventions import tensorflow
from transom.conventions.operation import (
    Arguments,
    OperationSpec,
    Shapes,
    image_layout,
    layout_refusal,
    spatial_letters,
)
from transom.conventions.settings import constant, longest, number, switch
from transom.geometry.arguments import LARGEST, integers, show
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout, layout_tokens
from transom.geometry.padding import read_modes
from transom.geometry.patch_layout import PatchLayout
from transom.geometry.window import Window

CHANNELS_FIRST = False
WINDOW = {"max_pool": "window", "avg_pool": "window", "patches": "window"}

kernel_layout = tensorflow.kernel_layout


def rank_of(settings: Mapping[str, Any]) -> int | None:
    tokens = ("*",) if settings.get("layout") is None else layout_tokens(settings["layout"])
    if "*" not in tokens:
        return len([token for token in tokens if token not in ("N", "C", "...")])
    return longest(settings, ["window", "stride", "dilation", "padding", "pad_mode"])


def check_layout(settings: Mapping[str, Any], rank: int) -> None:
    _layout(settings.get("layout"), rank)


def conv(
    shapes: Shapes,
    layout: Any = None,
    kernel_layout: Any = None,
    stride: Any = 1,
    dilation: Any = 1,
    padding: Any = "valid",
    pad_mode: Any = "constant",
    groups: Any = 1,
) -> OperationSpec:
    order = _kernel_layout(kernel_layout, _layout(layout, shapes.rank), False)
    window = _window(shapes, shapes.window(order), stride, dilation, padding)
    mode = _mode(pad_mode, shapes.rank)
    return OperationSpec("conv", window, order, number("groups", groups), pad_mode=mode)


def conv_transpose(
    shapes: Shapes,
    layout: Any = None,
    kernel_layout: Any = None,
    stride: Any = 1,
    dilation: Any = 1,
    padding: Any = "valid",
    pad_mode: Any = "constant",
    output_size: Any = None,
    groups: Any = 1,
) -> OperationSpec:
    order = _kernel_layout(kernel_layout, _layout(layout, shapes.rank), True)
    window = _window(shapes, shapes.window(order), stride, dilation, padding)
    if output_size is not None:
        output_size = integers("output_size", constant("output_size", output_size), shapes.rank)
    count, mode = number("groups", groups), _mode(pad_mode, shapes.rank)
    return OperationSpec(
        "conv_transpose", window, order, count, output_size=output_size, pad_mode=mode
    )


def max_pool(
    shapes: Shapes,
    window: Any,
    layout: Any = None,
    stride: Any = None,
    dilation: Any = 1,
    padding: Any = "valid",
    ceil: Any = False,
) -> OperationSpec:
    step = window if stride is None else stride
    return OperationSpec("max_pool", _window(shapes, window, step, dilation, padding, ceil))


def avg_pool(
    shapes: Shapes,
    window: Any,
    layout: Any = None,
    stride: Any = None,
    dilation: Any = 1,
    padding: Any = "valid",
    ceil: Any = False,
    count_padding: Any = False,
) -> OperationSpec:
    operation = max_pool(shapes, window, layout, stride, dilation, padding, ceil)
    return replace(operation, op="avg_pool", count_padding=switch("count_padding", count_padding))


def patches(
    shapes: Shapes,
    window: Any,
    layout: Any = None,
    stride: Any = 1,
    dilation: Any = 1,
    padding: Any = "valid",
    pad_mode: Any = "constant",
    pad_value: Any = 0,
    patch_layout: Any = None,
) -> OperationSpec:
    value = constant("pad_value", pad_value)
    if not isinstance(value, int | float) or (isinstance(value, int) and abs(value) > LARGEST):
        raise TypeError(
            f"pad_value={show(value)} is not a real number that a float holds. Pass one."
        )
    if patch_layout is None:
        layout = None  # The default order does not depend on the axes' names.
    form = _layout(layout, shapes.rank)
    names = dict(zip(form.labels, image_layout(shapes.rank, False)))
    names.update({old.lower(): names[old].lower() for old in form.spatial})
    groups = PatchLayout.of(patch_layout, form).groups
    merged = ["".join([names[label] for label in group]) for group in groups]
    return OperationSpec(
        "patches",
        _window(shapes, window, stride, dilation, padding),
        pad_mode=_mode(pad_mode, shapes.rank),
        pad_value=float(value) if isinstance(value, float) else int(value),
        patch_layout="".join([axis if len(axis) == 1 else f"({axis})" for axis in merged]),
    )


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    window = {"window": operation.window.shape} if operation.op in WINDOW else {}
    layout = image_layout(operation.rank, False)
    return {**window, "layout": layout, **replace(operation, kernel_layout="").keywords()}


def _layout(layout: Any, rank: int) -> Layout:
    wanted = image_layout(rank, False)
    form = Layout.of(wanted if layout is None else layout, rank + 2, "the input")
    if form.batch_axes != (0,) or form.channel_axis != rank + 1:
        raise layout_refusal("layout", layout, repr(wanted))
    return form


def _kernel_layout(text: Any, layout: Layout, transposed: bool) -> str:
    form = KernelLayout.of(text, layout, transposed)
    if form.batch or not {"I", "O"} <= set(form.labels):
        raise ValueError(
            f"kernel_layout={show(text)} has no counterpart in the other libraries, which take "
            "one kernel with both channel axes. Name I, O and the spatial axes alone."
        )
    names = dict(zip(layout.spatial, spatial_letters(layout.rank)))
    return "".join([names.get(label, label) for label in form.labels])


def _mode(pad_mode: Any, rank: int) -> str | tuple[str, ...]:
    modes = read_modes(pad_mode, rank)
    return modes[0] if len(set(modes)) == 1 else modes


def _window(
    shapes: Shapes, window: Any, stride: Any, dilation: Any, padding: Any, ceil: Any = False
) -> Window:
    return Window.of(
        constant("window", window),
        rank=shapes.rank,
        stride=constant("stride", stride),
        dilation=constant("dilation", dilation),
        padding=constant("padding", padding),
        ceil=constant("ceil", ceil),
    )
