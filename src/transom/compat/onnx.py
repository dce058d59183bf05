"""ONNX's sliding-window operators, as functions on any supported array.

Inputs are positional and attributes are keywords. `OPERATORS` runs them inside ONNX's evaluator:
`onnx.reference.ReferenceEvaluator(model, new_ops=OPERATORS)`. It alone needs the `onnx` extra.
"""

from functools import cache
from typing import Any

from transom.backends import backend_of, companion
from transom.compat._shared import describe, in_keras, of_keras, reshape, run, run_fold, shape_of
from transom.conventions import onnx as convention
from transom.conventions.operation import OperationSpec, Shapes, image_layout
from transom.conventions.settings import constant, each_axis, switch
from transom.extras import needs
from transom.geometry.arguments import show
from transom.geometry.sizes import is_zero, product, same_shape
from transom.ops import pooling
from transom.ops.canonical import ArrayT

__all__ = [
    "OPERATORS",
    "AveragePool",
    "Col2Im",
    "Conv",
    "ConvTranspose",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
]

#: Made on first use, so that this module loads without ONNX.
OPERATORS: list[type]


def Conv(
    X: ArrayT,
    W: Any,
    B: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """Convolve with `W` of (outputs, inputs // group, *window).

    Examples:
        >>> Conv(np.ones((1, 1, 4)), np.ones((1, 1, 2)), auto_pad="SAME_LOWER")
        array([[[1., 2., 2., 2.]]])
    """
    shapes, layout = describe("X", X, None, True, W)
    operation = convention.conv(shapes, auto_pad, dilations, group, pads, strides)
    _check_kernel_shape(operation, kernel_shape)
    return run(operation, X, layout, W, bias=B)


def ConvTranspose(
    X: ArrayT,
    W: Any,
    B: Any = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """Transposed convolution, with `W` of (inputs, outputs // group, *window)."""
    shapes, layout = describe("X", X, None, True, W)
    settings = auto_pad, dilations, group, output_padding, output_shape, pads, strides
    operation = convention.conv_transpose(shapes, *settings)
    _check_kernel_shape(operation, kernel_shape)
    return run(operation, X, layout, W, bias=B)


def MaxPool(
    X: Any,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    kernel_shape: Any,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
    return_indices: bool = False,
) -> Any:
    """Window maxima. `return_indices` adds the operator's second output: indices into flat `X`."""
    if of_keras(X) and switch("return_indices", return_indices):
        return in_keras("onnx.MaxPool", **locals())
    shapes, layout = describe("X", X, None, True)
    settings = kernel_shape, auto_pad, ceil_mode, dilations, pads, strides
    operation = convention.max_pool(shapes, *settings)
    column_major = switch("storage_order", storage_order)
    if not switch("return_indices", return_indices):
        return run(operation, X, layout)
    maxima, places = run(operation, X, layout, return_indices=True)
    b, places = backend_of("indices", places)
    found = places >= 0  # A window with no input element keeps its index of -1.
    if column_major:
        rest, places = places, places * 0
        for size in reversed(shapes.sizes):
            rest, places = rest // size, places * size + rest % size
    planes = b.arange(shapes.batch * shapes.channels) * product(shapes.sizes)
    places = places + b.reshape(planes, (shapes.batch, shapes.channels, *[1] * shapes.rank))
    return maxima, b.finish(b.where(found, places, -1))


def AveragePool(
    X: ArrayT,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """Window means; padding does not count by default."""
    shapes, layout = describe("X", X, None, True)
    settings = auto_pad, ceil_mode, count_include_pad, dilations, pads, strides
    return run(convention.avg_pool(shapes, kernel_shape, *settings), X, layout)


def LpPool(
    X: ArrayT,
    *,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Any = None,
    kernel_shape: Any,
    p: float = 2,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """`sum(abs(x) ** p) ** (1 / p)` over each window."""
    shapes, layout = describe("X", X, None, True)
    settings = kernel_shape, auto_pad, ceil_mode, dilations, pads, strides
    operation = convention.max_pool(shapes, *settings)
    window, keywords = operation.window.shape, operation.keywords()
    return pooling.lp_pool(X, window, layout=layout, p=constant("p", p), **keywords)


def MaxUnpool(
    X: ArrayT,
    I: Any,  # noqa: E741 (the name is ONNX's)
    output_shape: Any = None,
    *,
    kernel_shape: Any,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """Put maxima back among zeros, at indices `I` into the flat result."""
    if of_keras(X, I):
        return in_keras("onnx.MaxUnpool", **locals())
    shapes, _ = describe("X", X, None, True)
    b, x = backend_of("X", X)
    indices = companion(b, "I", I)
    if not same_shape(b.shape(x), b.shape(indices)):
        raise ValueError(
            f"I has shape {show(b.shape(indices))}, but X has {show(b.shape(x))}. "
            "Pass the two outputs of MaxPool."
        )
    window = convention.max_pool(shapes, kernel_shape, pads=pads, strides=strides).window
    if output_shape is None:
        sizes = [axis.size for axis in window.bind_transposed(shapes.sizes)]
        shape = (shapes.batch, shapes.channels, *sizes)
    else:
        shape = each_axis("output_shape", output_shape, shapes.rank + 2, 0)
    total, count = product(shape), product(b.shape(x))
    # An index may point into any example, so all are one row; an empty batch has no row.
    rows, total = (0, 1) if is_zero(total) else (1, total)
    x, indices = [b.reshape(array, (rows, count)) for array in (x, indices)]
    return reshape(pooling.max_unpool(x, indices, layout="NW", output_size=total), shape)


def Col2Im(
    input: ArrayT,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> ArrayT:
    """Sum columns of (batch, channels * taps, positions) into images of `image_shape`."""
    sizes = constant("image_shape", image_shape)
    shapes = Shapes(sizes if isinstance(sizes, tuple) else (sizes,))
    operation = convention.patches(shapes, block_shape, dilations, pads, strides)
    return run_fold(operation, input, image_layout(shapes.rank, True), sizes)


def GlobalAveragePool(X: ArrayT) -> ArrayT:
    """The mean over all spatial axes, which keep a size of 1."""
    return pooling.adaptive_avg_pool(X, 1, layout="NC*")


def GlobalMaxPool(X: ArrayT) -> ArrayT:
    """The maximum over all spatial axes, which keep a size of 1."""
    return pooling.adaptive_max_pool(X, 1, layout="NC*")


def GlobalLpPool(X: ArrayT, *, p: float = 2) -> ArrayT:
    """`sum(abs(x) ** p) ** (1 / p)` over all spatial axes, which keep a size of 1."""
    return LpPool(X, kernel_shape=shape_of("X", X)[2:], p=p)


def _check_kernel_shape(operation: OperationSpec, kernel_shape: Any) -> None:
    window = operation.window.shape
    if kernel_shape is not None and each_axis("kernel_shape", kernel_shape, len(window)) != window:
        raise ValueError(
            f"kernel_shape={show(kernel_shape)} is not the window of W, which is {window}. "
            "Leave kernel_shape out."
        )


@cache
def _operators() -> list[type]:
    with needs("onnx", "OPERATORS"):
        from onnx.reference.op_run import OpRun

    def evaluate(self: Any, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        if self.op_type == "MaxPool" and len(self.output) > 1:
            return tuple(MaxPool(*inputs, **attributes, return_indices=True))
        return (globals()[self.op_type](*inputs, **attributes),)

    # The evaluator finds an operator by its class's name.
    body = {"op_domain": "", "_run": evaluate, "__module__": __name__}
    return [type(name, (OpRun,), body) for name in __all__ if name != "OPERATORS"]


def __getattr__(name: str) -> Any:
    if name == "OPERATORS":
        return _operators()
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
