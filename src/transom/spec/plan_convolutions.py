"""Plans for convolutions: each takes its operation's arguments, with shapes for arrays."""

from dataclasses import replace

from transom.geometry.arguments import Ints, flag, integer, option, show
from transom.geometry.arrangement import Arrangement
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout
from transom.geometry.padding import Padding, PadMode
from transom.geometry.sizes import (
    Shape,
    broadcast_shapes,
    fixed,
    is_one,
    known,
    product,
    same_shape,
)
from transom.geometry.window import Window
from transom.spec.call import Call, Operation, Plan
from transom.spec.plan_windows import with_pad_mode


def plan_convolution(
    op: Operation,
    x: Shape,
    kernel: Shape,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    output_size: Ints | None = None,
    groups: int = 1,
    algorithm: str = "auto",
    dtype: object = None,
    bias: Shape | None = None,
) -> Plan:
    """Plan `conv` or `conv_transpose`. The arrays' batches come out of `inputs` unbroadcast."""
    transposed = op.transposed
    form = Layout.of(layout, len(x))
    kernel_form = KernelLayout.of(kernel_layout, form, transposed)
    batch, spatial, given = form.split(x)
    if kernel_layout is None and len(kernel) != len(kernel_form.labels):
        remedy = "Reshape the kernel, or name its axes with kernel_layout."
        raise ValueError(
            f"kernel has shape {show(kernel)}, but layout={show(layout)} takes one with the "
            f"{len(kernel_form.labels)} axes {kernel_form.text}. "
            + (_each_channel_alike(form) if len(kernel) == form.rank else remedy)
        )
    kernel_batch, window, group_channels, filters = kernel_form.split(kernel)
    window = tuple([fixed(size) for size in window])
    group_channels, filters, given = fixed(group_channels), fixed(filters), fixed(given)
    if not known(*window, group_channels, filters, given) or 0 in window:
        raise ValueError(
            f"kernel has shape {show(kernel)} and x has {show(x)}, but a convolution needs known "
            "channel counts and a known window of at least one element. Fix those sizes."
        )
    groups = integer("groups", groups)
    channels = group_channels * groups
    needed, produced = (filters, channels) if transposed else (channels, filters)
    check_groups(groups, given, "channels of x")
    if given != needed:
        share = "" if transposed or groups == 1 else f" in each of groups={groups}"
        remedy = "Check layout, kernel_layout and groups."
        if needed == produced == 1:
            remedy = _each_channel_alike(form)
        elif needed == 1 and filters % max(given, 1) == 0:
            remedy = f"To filter each channel by itself, pass groups={given}."
        raise ValueError(
            f"kernel of shape {show(kernel)}, read as kernel_layout={show(kernel_form.text)}, "
            f"takes {filters if transposed else group_channels} input channels{share}, but x has "
            f"{given} channels in layout={show(layout)}. {remedy}"
        )
    check_groups(groups, filters, "output channels of kernel")
    if not form.channel and produced != 1:
        raise ValueError(
            f"kernel of shape {show(kernel)} gives {produced} output channels, but "
            f"layout={show(layout)} has no place for them. Add a C axis to x and to its layout."
        )
    if bias is not None and len(bias) and not same_shape(bias, (produced,)):
        raise ValueError(
            f"bias has shape {show(bias)}, but the result has {produced} channels. "
            f"Pass a bias of shape ({produced},)."
        )

    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    if transposed:
        axes = slide.bind_transposed(spatial, form.spatial, output_size)
    else:
        axes = slide.bind(spatial, form.spatial)
    common = _broadcast(batch, kernel_batch, form)
    call = Call(
        op,
        product(common),
        channels,
        filters,
        with_pad_mode(axes, pad_mode),
        groups=groups,
        per_example=not all(is_one(size) for size in kernel_batch),
        algorithm=option("algorithm", algorithm, op.algorithms),
    )
    result_form = Layout.of(layout, len(x) + len(common) - len(batch))
    result = result_form.arrangement(common, call.result_shape[1:-1], produced)
    kernels = kernel_form.arrangement(
        kernel_batch if call.per_example else None, window, group_channels, filters
    )
    if kernel_batch and not call.per_example:
        merged = (0,) * len(kernel_batch) + kernels.merged[0], kernels.merged[1]
        kernels = replace(kernels, shape=kernel, split=kernels.shape, merged=merged)
    inputs = (form.arrangement(batch, spatial, given), kernels)
    spread: tuple[tuple[Shape, Shape] | None, ...] = ()
    if call.per_example:
        spread = tuple([_spread(own, common) for own in (batch, kernel_batch)])
    return Plan(replace(call, memory_order=result.memory_order), inputs, result, spread)


def plan_conv_kernel_grad(
    op: Operation,
    x: Shape,
    grad: Shape,
    window: Ints,
    layout: str,
    kernel_layout: str | None = None,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    groups: int = 1,
    per_example: bool = False,
) -> Plan:
    form = Layout.of(layout, len(x))
    kernel_form = KernelLayout.of(kernel_layout, form)
    batch, spatial, channels = form.split(x)
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    axes = slide.bind(spatial, form.spatial)
    filters = form.split(grad)[2] if len(grad) == len(x) else None
    features = form.arrangement(batch, [axis.output_size for axis in axes], filters)
    if not same_shape(grad, features.shape):
        raise ValueError(
            f"grad has shape {show(grad)}, but with these settings the convolution of x gives "
            f"{show(features.shape)}. Pass the window, stride, dilation and padding of the "
            "forward call."
        )
    channels, filters = fixed(channels), fixed(filters)
    if not known(channels, filters):
        raise ValueError(
            f"x has shape {show(x)} and grad has {show(grad)}, but a convolution needs known "
            "channel counts. Fix those sizes."
        )
    groups = integer("groups", groups)
    check_groups(groups, channels, "channels of x")
    check_groups(groups, filters, "channels of grad")
    separate = flag("per_example", per_example) or bool(kernel_form.batch)
    result = kernel_arrangement(
        kernel_form, batch if separate else None, slide.shape, channels // groups, filters
    )
    call = Call(
        op,
        product(batch),
        channels,
        filters,
        with_pad_mode(axes, pad_mode),
        groups=groups,
        per_example=separate,
        memory_order=result.memory_order,
    )
    return Plan(call, (form.arrangement(batch, spatial, channels), features), result)


def kernel_arrangement(
    form: KernelLayout, batch: Shape | None, window: tuple[int, ...], source: int, target: int
) -> Arrangement:
    """Arrange a kernel-shaped result, whose layout must have a place for its channels."""
    for label, size in zip(form.channels, (source, target)):
        if size != 1 and label not in form.labels:
            raise ValueError(
                f"kernel_layout={show(form.text)} has no {label} for the kernel's {size} "
                "channels. Name both I and O, as in 'HWIO'."
            )
    return form.arrangement(batch, window, source, target)


def check_groups(groups: int, count: int, what: str) -> None:
    if count % groups:
        raise ValueError(
            f"groups={groups} does not divide the {count} {what}. "
            "Use a number of groups that divides both the input and the output channels."
        )


def _each_channel_alike(layout: Layout) -> str:
    """The remedy for one filter on several channels, such as a blur of an RGB image."""
    free = [batch for batch in ("N", "...") if batch not in layout.tokens]
    if not free or (free[0] == "..." and "*" in layout.tokens):
        return "To filter each channel alike, repeat the filter for each, and pass groups."
    batched = "".join([free[0] if token == "C" else token for token in layout.tokens])
    return (
        f"To filter each channel alike, make the channels a batch axis: pass layout={batched!r} "
        "and a kernel with the spatial axes alone."
    )


def _broadcast(batch: Shape, kernels: Shape, layout: Layout) -> Shape:
    """The result's batch sizes."""
    common = broadcast_shapes([batch, kernels])
    if common is None or (len(common) > len(batch) and "..." not in layout.tokens):
        raise ValueError(
            f"kernel has batch sizes {show(kernels)}, which do not broadcast against the "
            f"{show(batch)} of x in layout={show(layout.text)}. Pass one kernel, or one for each "
            "example; '...' in the layout lets the result gain batch axes."
        )
    return common


def _spread(own: Shape, common: Shape) -> tuple[Shape, Shape] | None:
    same = len(own) == len(common) and all(
        a is b or (known(a, b) and a == b) for a, b in zip(own, common)
    )
    return None if same else ((1,) * (len(common) - len(own)) + own, common)
