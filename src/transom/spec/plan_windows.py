"""Plans for patches and pooling: each takes its operation's arguments, with shapes for arrays."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from transom.geometry.arguments import Ints, flag, show, sizes
from transom.geometry.arrangement import Arrangement
from transom.geometry.axis import Axis, Bins
from transom.geometry.layout import Layout
from transom.geometry.padding import PAD_MODES, Padding, PadMode, read_modes
from transom.geometry.patch_layout import PatchLayout
from transom.geometry.sizes import Shape, Size, is_zero, known, product, same_shape
from transom.geometry.window import Window
from transom.spec.call import Call, Operation, Plan


def with_pad_mode(
    axes: tuple[Axis, ...], pad_mode: PadMode, choices: Sequence[str] = PAD_MODES
) -> tuple[Axis, ...]:
    """Give each axis its mode. One that nothing pads stays "constant"."""
    found = []
    for axis, mode in zip(axes, read_modes(pad_mode, len(axes), choices)):
        if mode != "constant" and not (known(*axis.pad) and max(axis.pad) <= 0):
            axis = replace(axis, pad_mode=mode)
        if axis.repeats and is_zero(axis.size):
            raise ValueError(
                f"pad_mode={mode!r} repeats elements, but axis {axis.name} has none. "
                "Use pad_mode='constant'."
            )
        found.append(axis)
    return tuple(found)


def channelwise_plan(
    op: Operation, batch: Shape, channels: Size, inputs: Sequence[Arrangement], result: Arrangement,
    **fields: Any,
) -> Plan:  # fmt: skip
    """The plan of an operation that keeps the channels apart. `fields` are those of its call."""
    call = Call(op, product(batch), channels, channels, memory_order=result.memory_order, **fields)
    return Plan(call, tuple(inputs), result)


def plan_patches(
    op: Operation,
    x: Shape,
    window: Ints,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    patch_layout: str | None = None,
    cover: str | None = None,
) -> Plan:
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    axes = slide.bind(spatial, form.spatial, cover)
    result = PatchLayout.of(patch_layout, form).arrangement(batch, axes, channels)
    inputs = [form.arrangement(batch, spatial, channels)]
    return channelwise_plan(op, batch, channels, inputs, result, axes=with_pad_mode(axes, pad_mode))


def plan_fold(
    op: Operation,
    patches: Shape,
    window: Ints,
    layout: str,
    output_size: Ints,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    patch_layout: str | None = None,
    cover: str | None = None,
    weights: Shape | None = None,
) -> Plan:
    patch_form = PatchLayout.of_patches(patch_layout, layout, len(patches))
    form = patch_form.layout
    spatial = sizes("output_size", output_size, form.rank)
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    if weights is not None and not same_shape(weights, slide.shape):
        raise ValueError(
            f"weights has shape {show(weights)}, but the window has {show(slide.shape)}. "
            "Give one weight for each tap, without batch or channel axes."
        )
    axes = slide.bind(spatial, form.spatial, cover)
    batch, channels = patch_form.split(patches, axes)
    result = form.arrangement(batch, spatial, channels)
    inputs = [patch_form.arrangement(batch, axes, channels)]
    return channelwise_plan(op, batch, channels, inputs, result, axes=with_pad_mode(axes, pad_mode))


def plan_pool(
    op: Operation,
    x: Shape,
    window: Ints,
    layout: str,
    stride: Ints | None = None,
    dilation: Ints = 1,
    padding: Padding = "valid",
    ceil: bool = False,
    count_padding: bool = False,
    return_indices: bool = False,
) -> Plan:
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    step = window if stride is None else stride
    axes = Window.of(
        window, rank=form.rank, stride=step, dilation=dilation, padding=padding, ceil=ceil
    ).bind(spatial, form.spatial)
    result = form.arrangement(batch, [axis.output_size for axis in axes], channels)
    flags = {"count_padding": flag("count_padding", count_padding)}
    flags["return_indices"] = flag("return_indices", return_indices)
    inputs = [form.arrangement(batch, spatial, channels)]
    return channelwise_plan(op, batch, channels, inputs, result, axes=axes, **flags)


def plan_adaptive_pool(
    op: Operation, x: Shape, output_size: Ints, layout: str, return_indices: bool = False
) -> Plan:
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    counts = sizes("output_size", output_size, form.rank)
    for name, size in zip(form.spatial, spatial):
        if is_zero(size):
            raise ValueError(
                f"axis {name} of x has 0 elements, so the bins of output_size="
                f"{show(output_size)} would be empty. Pass at least one element."
            )
    result = form.arrangement(batch, counts, channels)
    bins = tuple([Bins(*entry) for entry in zip(form.spatial, spatial, counts)])
    indices = flag("return_indices", return_indices)
    inputs = [form.arrangement(batch, spatial, channels)]
    return channelwise_plan(op, batch, channels, inputs, result, bins=bins, return_indices=indices)


def plan_max_unpool(
    op: Operation, x: Shape, indices: Shape, layout: str, output_size: Ints
) -> Plan:
    form = Layout.of(layout, len(x))
    if not same_shape(x, indices):
        raise ValueError(
            f"indices has shape {show(indices)}, but x has {show(x)}. Pass the two arrays "
            "that max_pool returns with return_indices=True."
        )
    batch, counts, channels = form.split(x)
    spatial = sizes("output_size", output_size, form.rank)
    result = form.arrangement(batch, spatial, channels)
    bins = tuple([Bins(*entry) for entry in zip(form.spatial, spatial, counts)])
    inputs = [form.arrangement(batch, counts, channels)] * 2
    return channelwise_plan(op, batch, channels, inputs, result, bins=bins)
