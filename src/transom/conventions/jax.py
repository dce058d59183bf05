"""The conventions of `jax.lax`, whose pooling is `reduce_window`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from transom.conventions import keras
from transom.conventions.operation import (
    Arguments,
    OperationSpec,
    Shapes,
    image_layout,
    layout_refusal,
    spatial_letters,
)
from transom.conventions.settings import (
    constant,
    each_axis,
    each_axis_or,
    longest,
    number,
    pairs,
    switch,
)
from transom.geometry.arguments import LARGEST, option, show
from transom.geometry.padding import Pair
from transom.geometry.window import Window

CHANNELS_FIRST = True
WINDOW = {
    "max_pool": "window_dimensions",
    "avg_pool": "window_dimensions",
    "patches": "filter_shape",
}
_PADDINGS = ("valid", "same", "same_lower")
_PRECISIONS = {
    **dict.fromkeys(["default", "bfloat16", "fastest"], 0),
    **dict.fromkeys(["high", "bfloat16_3x", "tensorfloat32"], 1),
    **dict.fromkeys(["highest", "float32"], 2),
}


def rank_of(settings: Mapping[str, Any]) -> int | None:
    every = constant("window_dimensions", settings.get("window_dimensions"))
    if isinstance(every, tuple) and len(every) > 2 and every[:2] == (1, 1):
        return len(every) - 2
    if isinstance(every, tuple) and len(every) > 2 and every[0] == every[-1] == 1:
        raise ValueError(
            f"window_dimensions={show(every)} is ambiguous: it may have {len(every)} spatial axes, "
            "or be channels-last. Write it channels-first, as "
            f"{show((1, 1, *every[1:-1]))}, or give input_shape."
        )
    return longest(settings, ["window_dimensions", "filter_shape"])


def check_layout(settings: Mapping[str, Any], rank: int) -> None:
    numbers, wanted = settings.get("dimension_numbers"), image_layout(rank, True)
    if layouts(numbers, rank)[::2] != (wanted, wanted):
        raise layout_refusal("dimension_numbers", numbers, f"({wanted!r}, <kernel>, {wanted!r})")
    spread = each_axis_or(1, "lhs_dilation", settings.get("lhs_dilation"), rank)
    if max(spread) > 1:
        raise ValueError(
            f"lhs_dilation={show(spread)} makes a transposed convolution, which other libraries "
            "have as an operation of its own. Translate 'conv_transpose', with these as strides."
        )


def kernel_layout(op: str, rank: int) -> str:
    space = spatial_letters(rank)
    return f"OI{space}" if op == "conv" else f"{space}OI"


def patch_layout(rank: int) -> str:
    space = spatial_letters(rank)
    return f"N(C{space.lower()}){space}"


def precision_name(precision: Any) -> str | None:
    """JAX's name for any spelling of a precision. Of one for each operand, the higher counts."""
    if precision is None:
        return None
    given = precision if isinstance(precision, tuple | list) else [precision]
    names = [getattr(each, "name", each or "default") for each in given]
    if isinstance(names[0], str) and names[0].isupper() and "_" in names[0]:
        return names[0]  # A `DotAlgorithmPreset`, such as TF32_TF32_F32.
    levels = [_PRECISIONS[option("precision", name, tuple(_PRECISIONS))] for name in names]
    return ("default", "high", "highest")[max(levels)]


def layouts(dimension_numbers: Any, rank: int) -> tuple[str, str, str]:
    """The layouts of the input, the kernel and the result."""
    space, numbers = spatial_letters(rank), dimension_numbers
    if numbers is None:
        return f"NC{space}", f"OI{space}", f"NC{space}"
    refusal = ValueError(
        f"dimension_numbers={show(numbers)} does not name the {rank + 2} axes of the input, the "
        f"kernel and the result once each. Give three, such as {('NC' + space, 'OI' + space)} "
        f"and {'NC' + space!r}."
    )
    if not isinstance(numbers, list | tuple) or len(numbers) != 3:
        raise refusal
    heads = ("NC", "OI", "NC")
    if all(isinstance(spec, str) for spec in numbers):
        # The kernel's spec decides the order of the spatial axes.
        names = "".join([name for name in numbers[1] if name not in "OI"])
        if any(len(spec) != rank + 2 for spec in numbers):
            raise refusal
        numbers = [[spec.find(name) for name in head + names] for spec, head in zip(numbers, heads)]
    result = []
    for spec, head in zip(numbers, heads):
        places = each_axis("dimension_numbers", spec, rank + 2, -1)
        if sorted(places) != list(range(rank + 2)):
            raise refusal
        result.append("".join([letter for _, letter in sorted(zip(places, head + space))]))
    return result[0], result[1], result[2]


def conv(
    shapes: Shapes,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    feature_group_count: Any = 1,
) -> OperationSpec:
    """The convolution of the input once `lhs_dilation` has spread it."""
    layout = layouts(dimension_numbers, shapes.rank)[1]
    window = _window(shapes.window(layout), window_strides, padding, lhs_dilation, rhs_dilation)
    return OperationSpec("conv", window, layout, number("feature_group_count", feature_group_count))


def conv_transpose(
    shapes: Shapes,
    strides: Any,
    padding: Any,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
    transpose_kernel: Any = False,
    use_consistent_padding: Any = False,
) -> OperationSpec:
    layout = shapes.letters + "IO"
    if dimension_numbers is not None:
        layout = layouts(dimension_numbers, shapes.rank)[1]
    size = shapes.window(layout)
    dilation = each_axis_or(1, "rhs_dilation", rhs_dilation, shapes.rank)
    named = isinstance(padding, str) and padding in ("SAME", "VALID")
    window = keras.transposed_window(size, strides, padding if named else "valid", None, dilation)
    if not named:
        crops = switch("use_consistent_padding", use_consistent_padding)
        if isinstance(padding, str) and (crops or max(window.stride) > 1):
            raise ValueError(
                f"padding={show(padding)} is not known to conv_transpose. "
                "Use 'SAME' or 'VALID' in capitals, or (low, high) pairs."
            )
        # Whatever else is given goes to the convolution of the spread input.
        window = replace(window, padding=_padding(padding, shapes.rank))
        pads: Any = OperationSpec("conv", window).pads
        window = replace(window, padding=pads)
        window = window if crops else replace(window, padding=tuple(transposed_padding(window)))
    if switch("transpose_kernel", transpose_kernel):
        return OperationSpec("conv_transpose", window, layout.translate(str.maketrans("IO", "OI")))
    return OperationSpec("conv_transpose", window, layout, flipped=True)


def transposed_padding(window: Window) -> list[Pair]:
    """Turn crops of the full result into padding of the spread input, or back."""
    crop: Any = window.padding
    return [(e - 1 - low, e - 1 - high) for (low, high), e in zip(crop, window.extent)]


def max_pool(
    shapes: Shapes,
    window_dimensions: Any,
    window_strides: Any = None,
    padding: Any = "VALID",
    window_dilation: Any = None,
) -> OperationSpec:
    rank = shapes.rank
    size, stride, dilation = [
        each_axis_or(1, name, _spatial(name, value, rank, 1), rank)
        for name, value in [
            ("window_dimensions", window_dimensions),
            ("window_strides", window_strides),
            ("window_dilation", window_dilation),
        ]
    ]
    pads = _padding(_spatial("padding", padding, rank, (0, 0)), rank)
    return OperationSpec("max_pool", Window(size, stride, dilation, pads))


def avg_pool(
    shapes: Shapes,
    window_dimensions: Any,
    window_strides: Any = None,
    padding: Any = "VALID",
    window_dilation: Any = None,
    count_include_pad: Any = True,
) -> OperationSpec:
    """A sum by `reduce_window`, divided by the window's size; Flax names the last setting."""
    window = max_pool(shapes, window_dimensions, window_strides, padding, window_dilation).window
    counted = switch("count_include_pad", count_include_pad)
    return OperationSpec("avg_pool", window, count_padding=counted)


def patches(
    shapes: Shapes,
    filter_shape: Any,
    window_strides: Any,
    padding: Any,
    lhs_dilation: Any = None,
    rhs_dilation: Any = None,
    dimension_numbers: Any = None,
) -> OperationSpec:
    _, kernel, result = layouts(dimension_numbers, shapes.rank)
    # The window's sizes and its offsets both come in the order of the kernel's axes.
    order = kernel.replace("O", "").replace("I", "")
    given = each_axis("filter_shape", filter_shape, shapes.rank)
    size = tuple([given[order.index(letter)] for letter in shapes.letters])
    window = _window(size, window_strides, padding, lhs_dilation, rhs_dilation)
    return OperationSpec("patches", window, patch_layout=result.replace("C", f"(C{order.lower()})"))


def write(operation: OperationSpec, shapes: Shapes) -> Arguments | None:
    op, window, rank = operation.op, operation.window, operation.rank
    pads = operation.pads
    widths = transposed_padding(window) if op == "conv_transpose" else pads or [(0, 0)]
    # With negative padding, XLA's convolution on a CPU may read the next example's elements.
    if window.ceil or min(map(min, widths)) < 0:
        return None
    if op == "conv_transpose":
        image = image_layout(rank, True)
        return {
            "strides": window.stride,
            "padding": widths,
            "rhs_dilation": window.dilation,
            "dimension_numbers": (image, spatial_letters(rank) + "IO", image),
            "transpose_kernel": True,
        }
    padding = str(window.padding).upper() if pads is None else list(pads)
    if op in ("conv", "patches"):
        rest = {
            "window_strides": window.stride,
            "padding": padding,
            "rhs_dilation": window.dilation,
        }
        if op == "conv":
            return {**rest, "feature_group_count": operation.groups}
        return {"filter_shape": window.shape, **rest}
    if op == "avg_pool" and operation.padded and not operation.count_padding:
        return None
    return {
        "window_dimensions": (1, 1, *window.shape),
        "window_strides": (1, 1, *window.stride),
        "padding": padding if pads is None else [(0, 0), (0, 0), *pads],
        "window_dilation": (1, 1, *window.dilation),
    }


def _spatial(name: str, value: Any, rank: int, neutral: Any) -> Any:
    """Drop the entries that `reduce_window` has for the batch and channel axes."""
    value = constant(name, value)
    if not isinstance(value, tuple) or len(value) != rank + 2:
        return value
    if value[:2] != (neutral, neutral):
        raise ValueError(
            f"{name}={show(value)} acts on the batch or channel axis of "
            f"{image_layout(rank, True)}. Put {neutral} in the first two places."
        )
    return value[2:]


def _padding(padding: Any, rank: int) -> str | tuple[Pair, ...]:
    if isinstance(padding, str):
        return option("padding", padding, _PADDINGS)
    return pairs("padding", padding, rank, -LARGEST)


def _window(
    size: tuple[int, ...], strides: Any, padding: Any, lhs_dilation: Any, rhs_dilation: Any
) -> Window:
    rank = len(size)
    if isinstance(padding, str) and max(each_axis_or(1, "lhs_dilation", lhs_dilation, rank)) > 1:
        raise ValueError(
            f"padding={show(padding)} has no meaning with lhs_dilation={show(lhs_dilation)}. "
            "Give (low, high) pairs, or use conv_transpose."
        )
    stride = each_axis("window_strides", strides, rank)
    dilation = each_axis_or(1, "rhs_dilation", rhs_dilation, rank)
    return Window(size, stride, dilation, _padding(padding, rank))
