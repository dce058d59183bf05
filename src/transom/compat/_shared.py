"""What the namespaces share: reading arrays' shapes, and running an `OperationSpec`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from transom.backends import backend_of
from transom.backends.foreign import is_keras
from transom.conventions.operation import OperationSpec, Shapes, image_layout
from transom.geometry.arguments import show
from transom.geometry.sizes import Shape, Size, known
from transom.ops.patches import fold
from transom.ops.wrappers import FUNCTIONS, wrapper_of


def of_keras(*arrays: Any) -> bool:
    """Whether any of them is a symbolic tensor or a variable of Keras."""
    return any(is_keras(x) for x in arrays)


def in_keras(function: str, /, *args: Any, **kwargs: Any) -> Any:
    """Hand a whole call, of a function such as "torch.lp_pool2d", to `_keras_node.call_compat`."""
    tensor = next(value for value in (*args, *kwargs.values()) if is_keras(value))
    return wrapper_of(tensor).call_compat(function, *args, **kwargs)


def shape_of(name: str, x: Any) -> Shape:
    if of_keras(x):
        return tuple(x.shape)
    b, x = backend_of(name, x)
    return b.shape(x)


def dtype_of(name: str, x: Any) -> str:
    if of_keras(x):
        return str(x.dtype)
    b, x = backend_of(name, x)
    return b.dtype(x)


def reshape(x: Any, shape: Sequence[Size]) -> Any:
    if of_keras(x):
        return wrapper_of(x).reshape(x, shape)
    b, x = backend_of("x", x)
    return b.finish(b.reshape(x, shape))


def cast(x: Any, dtype: str) -> Any:
    if of_keras(x):
        return x if x.dtype == dtype else wrapper_of(x).cast(x, dtype)
    b, x = backend_of("x", x)
    return b.finish(b.cast(x, dtype))


def dtype_name(name: str, dtype: Any) -> str:
    """The name of any library's dtype, even one that no operation takes, such as a float8."""
    text = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    text = text.rpartition(".")[2]
    if text == "bfloat16":
        return text
    if text not in np.sctypeDict:
        raise TypeError(f"{name}={show(dtype)} is not a data type. Pass one such as 'int32'.")
    return np.dtype(text).name


def describe(
    name: str,
    x: Any,
    rank: int | None,
    channels_first: bool,
    kernel: Any = None,
    batch_axes: Sequence[int] | None = (1,),
) -> tuple[Shapes, str]:
    """The shapes of a call, and the layout of its input, the argument `name`.

    Args:
        rank: The number of spatial axes; `None` for all but a batch and a channel axis.
        batch_axes: The numbers of batch axes that the function takes; `None` for any.
    """
    shape = shape_of(name, x)
    rank = max(len(shape) - 2, 1) if rank is None else rank
    leading = len(shape) - rank - 1
    if leading < 0 or (batch_axes is not None and leading not in batch_axes):
        forms = ["N" * count for count in batch_axes] if batch_axes else ["..."]
        wanted = " or ".join([image_layout(rank, channels_first, form) for form in forms])
        raise ValueError(
            f"{name} has shape {show(shape)}, which is not of the form {wanted}. Reshape it, or "
            "use the function for its number of spatial axes."
        )
    sizes = shape[leading + 1 :] if channels_first else shape[leading:-1]
    channels = shape[leading if channels_first else -1]
    weights = () if kernel is None else shape_of("kernel", kernel)
    layout = image_layout(rank, channels_first, "N" * leading if leading < 2 else "...")
    return Shapes(sizes, channels, shape[0] if leading == 1 else None, weights), layout


def run(operation: OperationSpec, x: Any, layout: str, kernel: Any = None, **more: Any) -> Any:
    """Compute an operation on `x`, which has `layout`."""
    keywords = {**operation.keywords(), **more}
    if operation.op not in ("conv", "conv_transpose"):
        if operation.patch_layout:
            keywords["patch_layout"] = _with_batch(operation.patch_layout, layout)
        return FUNCTIONS[operation.op](x, operation.window.shape, layout=layout, **keywords)
    if operation.flipped:
        b, kernel = backend_of("kernel", kernel)
        for axis, letter in enumerate(operation.kernel_layout):
            kernel = kernel if letter in "IO" else b.flip(kernel, axis)
    y = FUNCTIONS[operation.op](x, kernel, layout=layout, **keywords)
    # Transom widens sums of integers; the other libraries keep the operands' type.
    dtype = dtype_of("x", x)
    return cast(y, dtype) if "int" in dtype and dtype == dtype_of("kernel", kernel) else y


def run_fold(operation: OperationSpec, x: Any, layout: str, output_size: Any) -> Any:
    """Sum patches back: the adjoint of the operation that cuts them."""
    keywords = {**operation.keywords(), "patch_layout": _with_batch(operation.patch_layout, layout)}
    y = fold(x, operation.window.shape, layout=layout, output_size=output_size, **keywords)
    dtype = dtype_of("x", x)
    return cast(y, dtype) if "int" in dtype else y


def run_depthwise(
    operation: OperationSpec, x: Any, layout: str, kernel: Any, shapes: Shapes
) -> Any:
    """Convolve each channel by itself, with a kernel of (*window, channels, multiplier)."""
    *window, channels, multiplier = shapes.kernel
    if known(shapes.channels) and channels != shapes.channels:
        raise ValueError(
            f"The depthwise kernel of shape {show(shapes.kernel)} is for {channels} channels, but "
            f"the input has {shapes.channels}. Pass one of (*window, channels, multiplier)."
        )
    kernel = reshape(kernel, (*window, 1, channels * multiplier))
    return run(replace(operation, groups=channels), x, layout, kernel)


def _with_batch(patch_layout: str, layout: str) -> str:
    """Give a patch layout the batch axes of `layout`, which may be none or several."""
    return patch_layout.replace("N", "..." if "..." in layout else "N" * ("N" in layout))
