"""The plan of `conv_separable`, and its argument `taps`: a list with a vector or `None` an axis.

Implementations get the vectors joined into one, in which `None` is a single tap of 1.
"""

from collections.abc import Callable, Sequence
from typing import Any

from transom.geometry.arguments import Ints, show
from transom.geometry.arrangement import arrange
from transom.geometry.layout import Layout
from transom.geometry.padding import Padding, PadMode
from transom.geometry.sizes import Shape, fixed, known
from transom.geometry.window import Window
from transom.spec.call import Operation, Plan
from transom.spec.dtypes import Widths, check_numeric, is_integer
from transom.spec.plan_windows import channelwise_plan, with_pad_mode

_REMEDY = "Pass a list with a vector, or None, for each spatial axis, such as taps=[g, g]."


def each_array(function: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    """`function(name, array)` of an operand, or of each vector if the operand is `taps`."""
    if name != "taps":
        return function(name, value)
    if not isinstance(value, list | tuple):
        raise TypeError(f"taps is a {type(value).__name__}, not a list. {_REMEDY}")
    return [None if vector is None else function(name, vector) for vector in value]


def operand_spec(
    b: Widths, describe: Callable[[str, Any], tuple[Shape, str]], name: str, value: Any
) -> tuple[Any, str]:
    """An operand's shape and dtype. For `taps`, each vector's shape and a dtype that holds all."""
    specs = each_array(describe, name, value)
    if name != "taps":
        return specs
    dtypes = [spec[1] for spec in specs if spec]
    for dtype in dtypes:
        check_numeric(name, dtype)
    dtype, *others = [each for each in dtypes if not is_integer(each)] or [b.widest_int]
    if any(other != dtype for other in others):
        double = "float64" in dtypes or "complex128" in dtypes
        dtype = "float64" if double else "float32"
        if any(each.startswith("complex") for each in dtypes):
            dtype = "complex128" if double else "complex64"
    return [spec and spec[0] for spec in specs], dtype


def window_of(taps: Sequence[Shape | None]) -> tuple[int, ...]:
    """The number of taps on each axis, from their shapes."""
    if not taps:
        raise ValueError(f"taps is empty. {_REMEDY}")
    for i, shape in enumerate(taps):
        if shape is not None and not (len(shape) == 1 and known(fixed(shape[0])) and shape[0]):
            raise ValueError(
                f"taps[{i}] has shape {show(shape)}, but taps are a vector of a known length, "
                f"with at least one element. {_REMEDY}"
            )
    return tuple([1 if shape is None else fixed(shape[0]) for shape in taps])


def plan_separable(
    op: Operation,
    x: Shape,
    taps: Sequence[Shape | None],
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    dtype: object = None,
) -> Plan:
    window = window_of(taps)
    return plan_joined(op, x, (sum(window),), window, layout, stride, dilation, padding, pad_mode)


def plan_joined(
    op: Operation, x: Shape, taps: Shape, window: tuple[int, ...], layout: str, stride: Ints,
    dilation: Ints, padding: Padding, pad_mode: PadMode, dtype: object = None,
) -> Plan:  # fmt: skip
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    if len(window) != form.rank:
        raise ValueError(
            f"taps has length {len(window)}, but layout={show(layout)} has {form.rank} spatial "
            f"axes. {_REMEDY}"
        )
    if not known(channels := fixed(channels)):
        raise ValueError(
            f"x has shape {show(x)}, but a convolution needs a known channel count. Fix that size."
        )
    slide = Window.of(window, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    axes = with_pad_mode(slide.bind(spatial, form.spatial), pad_mode)
    result = form.arrangement(batch, [axis.output_size for axis in axes], channels)
    vector = arrange([["taps"]], [["taps"]], {"taps": taps[0]})
    inputs = [form.arrangement(batch, spatial, channels), vector]
    return channelwise_plan(op, batch, channels, inputs, result, axes=axes)
