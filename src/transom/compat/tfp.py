"""The convolution utilities of `tfp.experimental.nn.util`, on any supported array.

Inputs are (..., *spatial, channels). A kernel is a matrix of (taps * input channels, outputs), and
any leading axes make a batch of kernels, broadcast against those of the input. Every function
takes any rank, and strides with dilations. `dtype` is that of indices, so only `im2row_index`
uses it; `validate_args` and `name` are unused, because arguments are always checked.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from transom.backends.foreign import unconverted
from transom.compat._shared import describe, dtype_name, reshape, run, shape_of
from transom.compat._tensorflow_tensors import is_open_shape, known_sizes, with_last_sizes
from transom.conventions import tensorflow as _tensorflow_convention
from transom.conventions import tfp as convention
from transom.conventions.operation import OperationSpec, image_layout
from transom.conventions.settings import constant, each_axis, number, switch
from transom.geometry.arguments import show
from transom.geometry.sizes import known, product
from transom.kernels.cpu.runtime.memory import check_fits
from transom.ops.canonical import ArrayT
from transom.transforms.arrays import CommonLibrary

__all__ = [
    "cartesian_add",
    "im2row",
    "im2row_index",
    "make_convolution_fn",
    "make_convolution_transpose_fn_with_dilation",
    "make_convolution_transpose_fn_with_subkernels",
    "make_convolution_transpose_fn_with_subkernels_matrix",
    "prepare_conv_args",
    "prepare_tuple_argument",
]


def im2row(
    x: ArrayT,
    block_shape: Any,
    slice_step: Any = (1, 1),
    padding: str = "VALID",
    name: str | None = None,
    *,
    rank: int | None = None,
    dilations: Any = None,
) -> ArrayT:
    """Cut `x` into patches of (..., *positions, taps * channels).

    Args:
        rank: The number of spatial axes; by default the length of `block_shape`, or 2 for an
            integer.
    """
    block = constant("block_shape", block_shape)
    if rank is None:
        rank = len(block) if isinstance(block, tuple) else 2
    rank = number("rank", rank)
    _, layout = describe("x", x, rank, False, batch_axes=None)
    return run(_patches(rank, block, slice_step, dilations, padding), x, layout)


def im2row_index(
    input_shape: Any,
    block_shape: Any,
    rank: int = 2,
    slice_step: Any = (1, 1),
    dilations: Any = (1, 1),
    dtype: Any = "int32",
    transpose: bool = False,
    validate_args: bool = False,
    name: str | None = None,
) -> tuple[np.ndarray, Any]:
    """Indices of (positions, taps * channels) into one flat example, and the patches' shape.

    Both are NumPy arrays, and an unknown batch size is -1. If `input_shape` is a `tf.shape(x)`
    whose batch size is open, the patches' shape is a tensor too. `transpose` reverses the taps.

    Examples:
        >>> im2row_index((4, 1), 3, rank=1, transpose=True)[0].tolist()
        [[2, 1, 0], [3, 2, 1]]
    """
    rank, traced = number("rank", rank), is_open_shape(input_shape)
    shape = known_sizes(input_shape) if traced else constant("input_shape", input_shape)
    if not isinstance(shape, tuple) or len(shape) <= rank:
        raise ValueError(
            f"input_shape={show(shape)} is too short for rank={rank}. "
            "Give any batch sizes, the spatial sizes and the channels."
        )
    batch = [-1 if size is None else number("input_shape", size, -1) for size in shape[: -rank - 1]]
    example = each_axis("input_shape", shape[-rank - 1 :], rank + 1)
    kind = np.dtype(dtype_name("dtype", dtype))
    if kind.kind not in "iu" or prod(example) - 1 > np.iinfo(kind).max:
        raise ValueError(
            f"dtype={kind.name} cannot hold the indices of input_shape={show(shape)}. Use int64."
        )
    check_fits(example, kind.itemsize, "An index of the input")
    operation = _patches(rank, block_shape, slice_step, dilations, "VALID")
    places = np.arange(prod(example), dtype=kind).reshape(example)
    rows = run(operation, places, image_layout(rank, False, ""))
    taps = rows.reshape(-1, prod(operation.window.shape), example[-1])
    taps = taps[:, ::-1] if switch("transpose", transpose) else taps
    indices = np.ascontiguousarray(taps).reshape(len(taps), -1)
    signed = kind.name if kind.kind == "i" else "int64"
    if traced:
        return indices, with_last_sizes(input_shape, rows.shape, signed)
    return indices, np.array([*batch, *rows.shape], signed)


def make_convolution_fn(
    filter_shape: Any,
    rank: int,
    strides: Any,
    padding: str,
    dilations: Any = None,
    dtype: Any = "int32",
    validate_args: bool = False,
    name: str | None = None,
) -> Callable[[ArrayT, Any], ArrayT]:
    """A function `(x, kernel)` that convolves.

    Examples:
        >>> convolve = make_convolution_fn(2, 1, 1, "VALID")
        >>> convolve(np.ones((3, 1)), np.arange(4.0).reshape(2, 2, 1))[..., 0]
        array([[1., 1.],
               [5., 5.]])
    """
    return _make("conv", "auto", filter_shape, rank, strides, padding, dilations)


def make_convolution_transpose_fn_with_dilation(
    filter_shape: Any,
    strides: Any,
    padding: str,
    rank: int = 2,
    dilations: Any = None,
    dtype: Any = "int32",
    validate_args: bool = False,
    name: str | None = None,
) -> Callable[[ArrayT, Any], ArrayT]:
    """A transposed convolution `(x, kernel)` that interleaves zeros, then convolves."""
    return _make("conv_transpose", "dilation", filter_shape, rank, strides, padding, dilations)


def make_convolution_transpose_fn_with_subkernels(
    filter_shape: Any,
    strides: Any,
    padding: str,
    rank: int = 2,
    dilations: Any = None,
    dtype: Any = "int32",
    validate_args: bool = False,
    name: str | None = None,
) -> Callable[[ArrayT, Any], ArrayT]:
    """A transposed convolution `(x, kernel)` that runs a small convolution for each phase."""
    return _make("conv_transpose", "subkernels", filter_shape, rank, strides, padding, dilations)


def make_convolution_transpose_fn_with_subkernels_matrix(
    filter_shape: Any,
    strides: Any,
    padding: str,
    rank: int = 2,
    dilations: Any = None,
    dtype: Any = "int32",
    validate_args: bool = False,
    name: str | None = None,
) -> Callable[[ArrayT, Any], ArrayT]:
    """A transposed convolution `(x, kernel)` that computes all phases in one product."""
    return _make(
        "conv_transpose", "subkernel_matrix", filter_shape, rank, strides, padding, dilations
    )


def prepare_conv_args(
    filter_shape: Any,
    rank: int,
    strides: Any,
    padding: str,
    dilations: Any,
    is_transpose: bool = False,
    validate_args: bool = False,
) -> tuple[tuple[int, ...], int, tuple[int, ...], str, tuple[int, ...]]:
    """The first five arguments, checked, with an entry for each axis and `padding` in capitals.

    Examples:
        >>> prepare_conv_args(3, 2, (1, 2), "same", 1)
        ((3, 3), 2, (1, 2), 'SAME', (1, 1))
    """
    rank = number("rank", rank)
    named = ("filter_shape", filter_shape), ("strides", strides)
    window = convention.window(rank, *named, dilations, padding)
    return window.shape, rank, window.stride, padding.upper(), window.dilation


def prepare_tuple_argument(
    arg: Any, n: int, arg_name: str, validate_args: bool = False
) -> tuple[int, ...]:
    """`n` integers, from as many or from one. Errors call the argument `arg_name`."""
    return each_axis(arg_name, arg, number("n", n), least=0)


def cartesian_add(xs: Sequence[Any]) -> Any:
    """Every sum of one element from each of `xs`, in an array with an axis for each.

    Examples:
        >>> cartesian_add([[0, 10], [1, 2, 3]]).tolist()
        [[1, 2, 3], [11, 12, 13]]
    """
    named = [(f"xs[{i}]", x) for i, x in enumerate(xs)]
    common, total = CommonLibrary(named), 0
    for i, (name, value) in enumerate(named):
        x = common.convert(name, value)
        total = total + reshape(x, (product(shape_of(name, x)), *[1] * (len(named) - 1 - i)))
    return total


def _patches(
    rank: int, block_shape: Any, slice_step: Any, dilations: Any, padding: Any
) -> OperationSpec:
    order = _tensorflow_convention.patch_layout(rank)
    named = ("block_shape", block_shape), ("slice_step", slice_step)
    return OperationSpec(
        "patches", convention.window(rank, *named, dilations, padding), patch_layout=order
    )


def _make(
    op: str, algorithm: str, filter_shape: Any, rank: Any, *settings: Any
) -> Callable[[Any, Any], Any]:
    rank = number("rank", rank)
    layout = image_layout(rank, False, "...")
    operation = convention.convolution(op, filter_shape, rank, *settings)
    window = operation.window.shape

    @unconverted
    def convolve(x: Any, kernel: Any) -> Any:
        shapes, _ = describe("x", x, rank, False, kernel, batch_axes=None)
        matrix, rows = shapes.kernel[-2:], prod(window) * shapes.channels
        if len(matrix) < 2 or (known(rows, matrix[0]) and matrix[0] != rows):
            raise ValueError(
                f"kernel has shape {show(shapes.kernel)}, but filter_shape={window} over "
                f"{shapes.channels} channels makes {rows} rows. Pass one of (..., {rows}, outputs)."
            )
        split = (*shapes.kernel[:-2], *window, shapes.channels, matrix[1])
        return run(operation, x, layout, reshape(kernel, split), algorithm=algorithm)

    return convolve
