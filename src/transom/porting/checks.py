"""Refuses shapes that do not suit an operation, in the words that `translate` was called with."""

from dataclasses import dataclass, replace
from typing import Any

from transom.conventions.operation import Arguments, OperationSpec, Shapes, image_layout
from transom.geometry.arguments import LARGEST, show
from transom.geometry.sizes import Shape, known


@dataclass(frozen=True)
class Given:
    """What the caller passed, which is all that a message may blame."""

    source: str
    channels_first: bool
    kernel_shape: Shape
    input_shape: Shape | None
    settings: Arguments
    #: The source's name for the number of groups, if it has such a setting.
    groups_name: str | None

    @property
    def groups(self) -> Any:
        return self.settings.get(self.groups_name or "")

    def quote(self, name: str) -> str:
        value = self.settings[name] if name in self.settings else getattr(self, name)
        return f"{name}={show(value)}"

    def channels_of_input(self, shapes: Shapes) -> str:
        layout = image_layout(shapes.rank, self.channels_first)
        return f"{self.quote('input_shape')}, read as {layout}, has {shapes.channels}"


def check_channels(operation: OperationSpec, shapes: Shapes, given: Given) -> None:
    order, groups = operation.kernel_layout, operation.groups
    inputs, outputs = [shapes.kernel[order.index(letter)] for letter in "IO"]
    forward = operation.op == "conv"
    kernel = f"{given.quote('kernel_shape')}, read as {order},"
    if given.groups is not None:
        counted = given.quote(given.groups_name or "")
    else:
        counted = f"{groups} groups, as {'input_shape' if forward else 'output_shape'} implies"
    remedy = f"Give the shapes as {given.source} has them."
    if forward and groups == inputs > 1 and not given.channels_first:
        remedy = "If this is a depthwise kernel, translate 'depthwise_conv'."
    elif forward and groups == inputs == 1 and given.groups_name:
        remedy = f"If it is depthwise, translate 'depthwise_conv', or add {given.groups_name}."

    taken = inputs * groups if forward else inputs
    if known(shapes.channels) and shapes.channels != taken:
        grouped = f" with {counted}" if forward and groups > 1 else ""
        raise ValueError(
            f"{kernel} takes {taken} input channels{grouped}, but "
            f"{given.channels_of_input(shapes)}. {remedy}"
        )
    shared, side = (outputs, "output") if forward else (inputs, "input")
    if shared % groups:
        raise ValueError(
            f"{kernel} has {shared} {side} channels, which do not divide into {counted}. {remedy}"
        )
    if taken > LARGEST:
        raise ValueError(f"{kernel} takes too many channels with {counted}. Use the layer's own.")


def check_sizes(operation: OperationSpec, shapes: Shapes, given: Given) -> None:
    window = operation.window
    if max(window.extent) > LARGEST:
        raise ValueError(
            f"The dilated window spans {show(window.extent)} elements. Keep it to at most 2**48."
        )
    # The windows of a transposed convolution lie on its result.
    sizes, name = shapes.sizes, "input_shape"
    if operation.op == "conv_transpose":
        name = "output_size" if "output_size" in given.settings else "output_shape"
        _check_transposed(operation, shapes, given, name)
        sizes = operation.output_size or ()
    for size, free in zip(sizes, window.bind([None] * shapes.rank, shapes.letters)):
        axis = replace(free, size=size)
        # Padding that depends on the size is "same", which always leaves room.
        if known(size, *axis.pad) and axis.output_size < 1:
            raise ValueError(
                f"{given.quote(name)} has {size} elements on axis {axis.name} "
                f"({axis.padded_size} with padding), which leaves no place for a window that "
                f"spans {axis.extent}. Give a larger shape."
            )


def _check_transposed(operation: OperationSpec, shapes: Shapes, given: Given, name: str) -> None:
    try:
        operation.window.bind_transposed(shapes.sizes, shapes.letters, operation.output_size)
    except ValueError as error:
        if given.source == "transom":
            raise
        if operation.output_size is None:
            raise ValueError(
                f"These settings crop the whole result of {given.quote('input_shape')}. "
                "Give the shape of a larger input, or pad less."
            ) from None
        ours = f"output_size={show(operation.output_size)}"
        raise ValueError(str(error).replace(ours, given.quote(name))) from None
