"""The conventions of `torch.nn.functional`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transom.conventions.operation import Arguments, OperationSpec, Shapes, spatial_letters
from transom.conventions.settings import constant, each_axis, each_axis_or, longest, number, switch
from transom.geometry.arguments import LARGEST, option, show
from transom.geometry.sizes import Shape, known
from transom.geometry.window import Window

CHANNELS_FIRST = True
WINDOW = {"max_pool": "kernel_size", "avg_pool": "kernel_size", "patches": "kernel_size"}
PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def rank_of(settings: Mapping[str, Any]) -> int | None:
    return longest(settings, ["kernel_size", "stride", "padding", "dilation"])


def kernel_layout(op: str, rank: int) -> str:
    return ("OI" if op == "conv" else "IO") + spatial_letters(rank)


def patch_layout(rank: int) -> str:
    space = spatial_letters(rank)
    return f"N(C{space.lower()})({space})"


def conv(
    shapes: Shapes,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    padding_mode: Any = "zeros",
) -> OperationSpec:
    layout, named = kernel_layout("conv", shapes.rank), isinstance(padding, str)
    window = _window(shapes.window(layout), stride, 0 if named else padding, dilation)
    if named:
        window = replace(window, padding=option("padding", padding, ("valid", "same")))
        if window.padding == "same" and max(window.stride) > 1:
            raise ValueError(
                f"padding='same' with stride={show(stride)} is refused by PyTorch. Give integer "
                "padding, or use transom.conv, whose 'same' takes any stride."
            )
    mode = PAD_MODES[option("padding_mode", padding_mode, tuple(PAD_MODES))]
    return OperationSpec("conv", window, layout, number("groups", groups), pad_mode=mode)


def conv_transpose(
    shapes: Shapes,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> OperationSpec:
    layout = kernel_layout("conv_transpose", shapes.rank)
    window = _window(shapes.window(layout), stride, 0, dilation)
    extra = each_axis("output_padding", output_padding, shapes.rank, 0)
    crop = [(p, p - e) for p, e in zip(each_axis("padding", padding, shapes.rank, 0), extra)]
    window = replace(window, padding=tuple(crop))
    if transposed_padding(window) is None:
        raise ValueError(
            f"output_padding={show(output_padding)} must be less than the stride, "
            f"{window.stride}, or the dilation, {window.dilation}, on each axis. Use a smaller one."
        )
    return OperationSpec("conv_transpose", window, layout, number("groups", groups))


def transposed_padding(window: Window) -> tuple[list[int], list[int]] | None:
    """The `padding` and `output_padding` that crop as the window's pairs do, if any do."""
    crop: Any = window.padding
    for (low, high), stride, dilation in zip(crop, window.stride, window.dilation):
        if low < 0 or not 0 <= low - high < max(stride, dilation):
            return None
    return [low for low, _ in crop], [low - high for low, high in crop]


def max_pool(
    shapes: Shapes,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
) -> OperationSpec:
    size = each_axis("kernel_size", kernel_size, shapes.rank)
    window = _window(size, each_axis_or(size, "stride", stride, shapes.rank), padding, dilation)
    operation = OperationSpec("max_pool", replace(window, ceil=switch("ceil_mode", ceil_mode)))
    if not operation.pads_within([k // 2 for k in size]):
        raise ValueError(
            f"padding={show(padding)} is more than half of kernel_size={show(kernel_size)}, which "
            "PyTorch refuses. Use less, or Transom's own pooling, which takes any padding."
        )
    return operation


def avg_pool(
    shapes: Shapes,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
    divisor_override: Any = None,
) -> OperationSpec:
    window = max_pool(shapes, kernel_size, stride, padding, 1, ceil_mode).window
    divisor = None
    if divisor_override is not None:
        divisor = number("divisor_override", divisor_override, -LARGEST)
        if divisor == 0:
            raise ValueError("divisor_override=0 would divide by zero. Pass another, or None.")
    counted = switch("count_include_pad", count_include_pad)
    return OperationSpec("avg_pool", window, count_padding=counted, divisor=divisor)


def patches(
    shapes: Shapes, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> OperationSpec:
    window = _window(each_axis("kernel_size", kernel_size, shapes.rank), stride, padding, dilation)
    return OperationSpec("patches", window, patch_layout=patch_layout(shapes.rank))


def unpooled_size(
    shapes: Shapes, kernel_size: Any, stride: Any, padding: Any, output_size: Any
) -> Shape:
    """The spatial sizes that `max_unpool` gives."""
    size = each_axis("kernel_size", kernel_size, shapes.rank)
    window = _window(size, each_axis_or(size, "stride", stride, shapes.rank), padding, 1)
    if output_size is None:
        return tuple([axis.size for axis in window.bind_transposed(shapes.sizes)])
    wanted = constant("output_size", output_size)
    if not isinstance(wanted, tuple) or len(wanted) not in (shapes.rank, shapes.rank + 2):
        raise ValueError(
            f"output_size={show(output_size)} must have {shapes.rank} or {shapes.rank + 2} "
            "entries. Pass the spatial sizes, or the whole shape, of the array that was pooled."
        )
    wanted = wanted[-shapes.rank :]
    pads: Any = window.padding
    for m, n, k, s, pad in zip(wanted, shapes.sizes, size, window.stride, pads):
        usual = (n - 1) * s + k - sum(pad)
        if known(m, n) and abs(m - usual) >= s:
            raise ValueError(
                f"output_size={show(output_size)} asks for {m} elements where these settings "
                f"give {usual}. Use a size from {usual - s + 1} to {usual + s - 1} there."
            )
    return wanted


def adaptive_size(shapes: Shapes, output_size: Any) -> Any:
    """The number of bins on each axis, where `None` keeps the input's size."""
    wanted = constant("output_size", output_size)
    if not isinstance(wanted, tuple) or len(wanted) != shapes.rank:
        return wanted
    return tuple([n if m is None else m for m, n in zip(wanted, shapes.sizes)])


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    op, window, pads = operation.op, operation.window, operation.pads
    if pads is None or operation.rank > 3:
        return None
    result: Arguments = {"stride": window.stride, "padding": tuple([low for low, _ in pads])}
    convolution = {"dilation": window.dilation, "groups": operation.groups}
    if op == "conv_transpose":
        exact = transposed_padding(window)
        return exact and {**result, "output_padding": tuple(exact[1]), **convolution}
    if not all(0 <= low == high for low, high in pads):
        same = op == "conv" and max(window.stride) == 1 and operation.padding_among("same")
        return {**result, "padding": "same", **convolution} if same else None
    if op == "conv":
        return {**result, **convolution}
    result = {"kernel_size": window.shape, **result}
    if op == "patches":
        return {**result, "dilation": window.dilation} if operation.rank == 2 else None
    if not operation.pads_within([k // 2 for k in window.shape]):
        return None
    if op == "max_pool":
        return {**result, "dilation": window.dilation, "ceil_mode": window.ceil}
    # avg_pool3d compares the window with the input before it is padded.
    short = any(known(n) and n < k for n, k in zip(shapes.sizes, window.shape))
    if operation.dilated or (operation.rank == 3 and short):
        return None
    result.update(ceil_mode=window.ceil, count_include_pad=operation.count_padding)
    if operation.divisor is None:
        return result
    return {**result, "divisor_override": operation.divisor} if operation.rank > 1 else None


def _window(size: tuple[int, ...], stride: Any, padding: Any, dilation: Any) -> Window:
    rank = len(size)
    pads = tuple([(width, width) for width in each_axis("padding", padding, rank, 0)])
    return Window(
        size, each_axis("stride", stride, rank), each_axis("dilation", dilation, rank), pads
    )
