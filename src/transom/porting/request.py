"""Reads what `translate` is asked: a library's settings and shapes, as an `OperationSpec`."""

import inspect
from dataclasses import replace
from types import ModuleType
from typing import Any

from transom.conventions import jax, keras, onnx, tensorflow, torch, transom
from transom.conventions.operation import Arguments, OperationSpec, Shapes, image_layout
from transom.conventions.settings import constant, each_axis
from transom.geometry.arguments import LARGEST, Shape, integer, known, show
from transom.geometry.shapes import output_shape

CONVENTIONS: dict[str, ModuleType] = {
    "torch": torch,
    "tensorflow": tensorflow,
    "keras": keras,
    "jax": jax,
    "onnx": onnx,
    "transom": transom,
}
OPERATIONS = ("conv", "conv_transpose", "max_pool", "avg_pool", "patches")


def read(
    op: str, source: str, kernel_shape: Any, input_shape: Any, settings: Arguments
) -> tuple[OperationSpec, Shapes]:
    """The operation that `source` computes, in its simplest form, and what is known of shapes."""
    convention, convolves = CONVENTIONS[source], op.startswith("conv")
    kernel: Shape = ()
    if convolves:
        kernel = _read_shape("kernel_shape", kernel_shape, f"of the kernel array in {source}")
        if not known(*kernel):
            raise ValueError(f"kernel_shape={show(kernel)} has an unknown size. Give them all.")
    elif kernel_shape is not None and "ksizes" not in settings:
        settings = {convention.WINDOW[op]: kernel_shape, **settings}
    _check_names(op, source, settings)

    if input_shape is None:
        rank = len(kernel) - 2 if convolves else convention.rank_of(settings)
        shapes = Shapes((None,) * (2 if rank is None else rank), kernel=kernel)
    else:
        batch, *rest = _read_shape("input_shape", input_shape, f"of the input in {source}")
        channels = rest.pop(0 if convention.CHANNELS_FIRST else -1)
        shapes = Shapes(tuple(rest), channels, batch, kernel)
    image_layout(shapes.rank, True)  # Refuses an absurd rank.
    if hasattr(convention, "check_layout"):
        convention.check_layout(settings, shapes.rank)

    operation: OperationSpec = getattr(convention, op)(shapes, **settings)
    window, given = operation.window.shape, not convolves and kernel_shape is not None
    if given and each_axis("kernel_shape", kernel_shape, shapes.rank) != window:
        raise ValueError(
            f"kernel_shape={show(kernel_shape)} is not the window that the settings give, "
            f"{window}. Leave kernel_shape out."
        )
    _check_shapes(operation, shapes)
    return _simplify(operation, shapes)


def _read_shape(name: str, value: Any, whose: str) -> Shape:
    shape = constant(name, value)
    if not isinstance(shape, tuple) or len(shape) < 3:
        error = ValueError if value is None or isinstance(shape, tuple) else TypeError
        raise error(
            f"{name}={show(value)} is not a shape of three or more axes. Give the whole shape "
            f"{whose}, with its two axes that are not spatial."
        )
    return tuple([None if size is None else integer(name, size, 1, shape) for size in shape])


def _check_names(op: str, source: str, settings: Arguments) -> None:
    _, *parameters = inspect.signature(getattr(CONVENTIONS[source], op)).parameters.values()
    names = [parameter.name for parameter in parameters]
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


def _check_shapes(operation: OperationSpec, shapes: Shapes) -> None:
    """Refuse whatever the operation itself would."""
    op, keywords = operation.op, operation.keywords()
    channels, second = shapes.channels, operation.window.shape
    if op.startswith("conv"):
        second = shapes.kernel
        if channels is None:
            channels = shapes.kernel[operation.kernel_layout.index("I")]
            channels *= operation.groups if op == "conv" else 1
    if channels is not None and channels > LARGEST:
        raise ValueError(f"groups={operation.groups} is too large. Use the layer's own.")
    shape = (shapes.batch, channels, *shapes.sizes)
    output_shape(op, shape, second, layout=image_layout(shapes.rank, True), **keywords)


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
        return replace(operation, window=replace(window, padding=crop)), shapes
    # A single tap has nothing to spread.
    dilation = tuple([d if k > 1 else 1 for k, d in zip(window.shape, window.dilation)])
    window = replace(window, dilation=dilation, padding=operation.pads or window.padding)
    operation = replace(operation, window=window)
    if not operation.padded:
        operation = replace(operation, count_padding=False, pad_mode="constant", pad_value=0)
    return operation, shapes
