"""The conventions of TensorFlow Probability's convolutions, whose kernels are matrices."""

from typing import Any

from transom.conventions import keras, tensorflow
from transom.conventions.operation import OperationSpec, spatial_letters
from transom.conventions.settings import constant, each_axis, each_axis_or
from transom.geometry.arguments import option
from transom.geometry.window import Window


def window(
    rank: int, shape: tuple[str, Any], step: tuple[str, Any], dilations: Any, padding: Any
) -> Window:
    """`shape` and `step` come with their names, which differ between functions."""
    size = each_axis(*shape, rank)
    padding = option("padding", padding, tensorflow.PADDINGS)
    return Window(size, _step(*step, rank), _step("dilations", dilations, rank), padding)


def convolution(
    op: str, filter_shape: Any, rank: int, strides: Any, padding: Any, dilations: Any
) -> OperationSpec:
    """Either direction, for kernels whose rows are split into taps and input channels."""
    slide = window(rank, ("filter_shape", filter_shape), ("strides", strides), dilations, padding)
    if op == "conv_transpose":
        slide = keras.transposed_window(slide.shape, slide.stride, padding, None, slide.dilation)
    return OperationSpec(op, slide, f"...{spatial_letters(rank)}IO")


def _step(name: str, value: Any, rank: int) -> tuple[int, ...]:
    value = constant(name, value)
    # The defaults are written for two axes, and must serve every rank.
    return each_axis_or(1, name, None if value == (1, 1) else value, rank)
