"""Reads what `translate` is asked: a library's settings and shapes, as an `OperationSpec`."""

import inspect
import re
from dataclasses import replace
from types import ModuleType
from typing import Any

from transom.conventions.operation import Arguments, OperationSpec, Shapes, spatial_letters
from transom.conventions.settings import constant, each_axis, number
from transom.geometry.arguments import integer, show
from transom.geometry.sizes import Shape, known
from transom.porting.checks import Given, check_channels, check_sizes
from transom.porting.dialects import DIALECTS

CONVENTIONS = {library: dialect.convention for library, dialect in DIALECTS.items()}
TRANSLATABLE = ("conv", "depthwise_conv", "conv_transpose", "max_pool", "avg_pool", "patches")
#: Libraries whose depthwise kernels are (*window, channels, multiplier). The others use groups.
OWN_DEPTHWISE = ("tensorflow", "keras")


def read(
    op: str, source: str, kernel_shape: Any, input_shape: Any, settings: Arguments
) -> tuple[OperationSpec, Shapes, Shape]:
    """What `source` computes, in its simplest form; what is known of shapes; and `kernel_shape`.

    A depthwise convolution is read as a grouped one, whose kernel has one input channel a group.
    """
    convention, convolves = CONVENTIONS[source], "conv" in op
    reader = getattr(convention, op.removeprefix("depthwise_"))
    kernel: Shape = ()
    # The source's own setting for the window, where the caller gave it as `kernel_shape`.
    stand_in: Arguments = {}
    if convolves:
        kernel = _read_shape("kernel_shape", kernel_shape, f"of the kernel array in {source}")
        if not known(*kernel):
            raise ValueError(f"kernel_shape={show(kernel)} has an unknown size. Give them all.")
    elif kernel_shape is not None and not settings.keys() & {"ksizes", convention.WINDOW[op]}:
        stand_in = {convention.WINDOW[op]: kernel_shape}
    names = _check_names(op, source, reader, settings | stand_in)
    if input_shape is not None:
        input_shape = _read_shape("input_shape", input_shape, f"of the input in {source}")
    groups_name = next((name for name in names if "group" in name), None)
    given = Given(source, convention.CHANNELS_FIRST, kernel, input_shape, settings, groups_name)

    try:
        shapes = _shapes(convention, given, settings | stand_in)
        if op == "depthwise_conv":
            operation, shapes = _depthwise(reader, shapes, given)
        else:
            operation = reader(shapes, **settings, **stand_in)
    except (TypeError, ValueError) as error:
        for name in stand_in:  # The caller knows the window by another name.
            raise type(error)(re.sub(rf"\b{name}=", "kernel_shape=", str(error))) from None
        raise
    window, repeated = operation.window.shape, not convolves and kernel_shape is not None
    if repeated and not stand_in and each_axis("kernel_shape", kernel_shape, shapes.rank) != window:
        raise ValueError(
            f"kernel_shape={show(kernel_shape)} is not the window that the settings give, "
            f"{window}. Leave kernel_shape out."
        )
    if convolves:
        check_channels(operation, shapes, given)
    check_sizes(operation, shapes, given)
    return *_simplify(operation, shapes), kernel


def _shapes(convention: ModuleType, given: Given, settings: Arguments) -> Shapes:
    kernel = given.kernel_shape
    if given.input_shape is None:
        rank = len(kernel) - 2 if kernel else convention.rank_of(settings)
        shapes = Shapes((None,) * (2 if rank is None else rank), kernel=kernel)
    elif kernel and len(kernel) != len(given.input_shape):
        raise ValueError(
            f"{given.quote('kernel_shape')} and {given.quote('input_shape')} differ in their "
            "number of axes. Give both in full: the input's with its batch and channels."
        )
    else:
        batch, *rest = given.input_shape
        channels = rest.pop(0 if convention.CHANNELS_FIRST else -1)
        shapes = Shapes(tuple(rest), channels, batch, kernel)
    spatial_letters(shapes.rank)  # Refuses an absurd rank.
    if hasattr(convention, "check_layout"):
        convention.check_layout(settings, shapes.rank)
    return shapes


def _depthwise(reader: Any, shapes: Shapes, given: Given) -> tuple[OperationSpec, Shapes]:
    """A convolution with a group for each channel."""
    settings, quoted = dict(given.settings), given.quote("kernel_shape")
    if given.source in OWN_DEPTHWISE:
        *window, channels, multiplier = shapes.kernel
        if shapes.channels not in (None, channels):
            raise ValueError(
                f"{quoted} is for {channels} channels, but {given.channels_of_input(shapes)}. "
                "Give the kernel as (*window, channels, multiplier)."
            )
        if number("depth_multiplier", settings.pop("depth_multiplier", multiplier)) != multiplier:
            raise ValueError(
                f"{given.quote('depth_multiplier')} is not the last size of {quoted}. Leave it out."
            )
        shapes = replace(shapes, channels=channels, kernel=(*window, 1, channels * multiplier))
    operation = reader(shapes, **settings)
    inputs, outputs = [shapes.kernel[operation.kernel_layout.index(letter)] for letter in "IO"]
    if inputs != 1:
        raise ValueError(
            f"{quoted}, read as {operation.kernel_layout}, has {inputs} input channels in a group, "
            "where a depthwise kernel has 1. Translate 'conv'."
        )
    groups = (shapes.channels or outputs) if given.groups is None else operation.groups
    return replace(operation, groups=groups, depthwise=True), shapes


def _read_shape(name: str, value: Any, whose: str) -> Shape:
    shape = constant(name, value)
    if not isinstance(shape, tuple) or len(shape) < 3:
        error = ValueError if value is None or isinstance(shape, tuple) else TypeError
        raise error(
            f"{name}={show(value)} is not a shape of three or more axes. Give the whole shape "
            f"{whose}, with its two axes that are not spatial."
        )
    return tuple([None if size is None else integer(name, size, 1, shape) for size in shape])


def _check_names(op: str, source: str, reader: Any, settings: Arguments) -> list[str]:
    """Check that `settings` are among those that `reader` takes, and return the names of those."""
    _, *parameters = inspect.signature(reader).parameters.values()
    names = [parameter.name for parameter in parameters]
    if (op, source) == ("depthwise_conv", "keras"):
        names[names.index("groups")] = "depth_multiplier"
    for name in settings:
        if name not in names:
            raise TypeError(
                f"{show(name)} is not a setting of {op} in {source}. Use {', '.join(names)}."
            )
    missing = [p.name for p in parameters if p.default is p.empty and p.name not in settings]
    if missing:
        raise TypeError(
            f"{op} in {source} has no default for {' or '.join(missing)}. Give it as a setting."
        )
    return names


def _simplify(operation: OperationSpec, shapes: Shapes) -> tuple[OperationSpec, Shapes]:
    """Give padding as pairs wherever sizes do not matter, and drop settings that do nothing."""
    window = operation.window
    if operation.op == "conv_transpose":
        if operation.output_size is None:
            # The crop is the same at every size that it does not swallow.
            pads = operation.pads or ((0, 0),)
            counts = [1 + sum([abs(width) for pair in pads for width in pair])] * shapes.rank
            axes = window.bind_transposed(counts)
        else:
            axes = window.bind(operation.output_size)
            shapes = replace(shapes, sizes=tuple([axis.output_size for axis in axes]))
        crop = tuple([(axis.pad[0], axis.reach - axis.pad[0] - axis.size) for axis in axes])
        mode = operation.pad_mode if max(map(max, crop)) > 0 else "constant"
        return replace(operation, window=replace(window, padding=crop), pad_mode=mode), shapes
    # A single tap has nothing to spread.
    dilation = tuple([d if k > 1 else 1 for k, d in zip(window.shape, window.dilation)])
    window = replace(window, dilation=dilation, padding=operation.pads or window.padding)
    operation = replace(operation, window=window)
    if not operation.padded:
        operation = replace(operation, count_padding=False, pad_mode="constant", pad_value=0)
    return operation, shapes
