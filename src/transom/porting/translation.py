"""`translate`: one library's operation as exact code for another."""

from dataclasses import dataclass, field, replace
from typing import Any

from transom.backends import backend_of
from transom.conventions.operation import OperationSpec, Shapes, image_layout
from transom.geometry.arguments import option, show
from transom.geometry.sizes import Shape
from transom.ops.canonical import ArrayT
from transom.ops.wrappers import underlying
from transom.porting import request
from transom.porting.dialects import DIALECTS, Dialect
from transom.porting.script import Script
from transom.porting.spelling import indent, literal, tuple_of


@dataclass(frozen=True)
class Translation:
    """An operation in the target library. Printing it shows `code`.

    Attributes:
        function: The target's function or operator that `code` calls, or `None` if it has none.
        arguments: That call's settings.
        direct: Whether that call is all there is to do. If not, use `code`.
        code: A module that needs only the target, and defines `apply(x, kernel)` or `apply(x)`.
        kernel_shape: The shape of the source's kernel.
        kernel_axes: The permutation that makes it the target's.
        flipped_axes: The axes of the target's kernel that are reversed as well.
        converted_shape: The shape of the target's kernel. A depthwise one is reshaped to it last.
    """

    op: str
    source: str
    target: str
    function: str | None
    arguments: dict[str, Any]
    direct: bool
    code: str = field(repr=False)
    kernel_shape: tuple[int, ...] = ()
    kernel_axes: tuple[int, ...] = ()
    flipped_axes: tuple[int, ...] = ()
    converted_shape: tuple[int, ...] = ()

    def convert_kernel(self, array: ArrayT) -> ArrayT:
        """Copy a kernel of the source into the order that `apply` takes, in the same library."""
        if not self.kernel_shape:
            raise ValueError(f"{self.op} has no kernel to convert. Call apply(x) as it is.")
        b, kernel = backend_of("array", underlying("array", array))
        if b.shape(kernel) != self.kernel_shape:
            raise ValueError(
                f"array has shape {show(b.shape(kernel))}, but this translation is for "
                f"kernel_shape={self.kernel_shape}. Pass the kernel as {self.source} holds it."
            )
        kernel = b.permute(kernel, self.kernel_axes)
        for axis in self.flipped_axes:
            kernel = b.flip(kernel, axis)
        kernel = b.reshape(kernel, self.converted_shape or b.shape(kernel))
        return b.finish(b.concat([kernel], 0))  # A copy, where the steps above gave views.

    def __str__(self) -> str:
        return self.code


def translate(
    op: str,
    source: str,
    target: str,
    *,
    kernel_shape: Any = None,
    input_shape: Any = None,
    **settings: Any,
) -> Translation:
    """Turn one library's operation into code for another that gives the same values, or raise.

    Inputs and results are channels-first in "torch", "jax" and "onnx", and channels-last in
    "tensorflow", "keras" and "transom". Patches keep the source's shape and order.

    Args:
        op: "conv", "depthwise_conv", "conv_transpose", "max_pool", "avg_pool" or "patches".
        source: The library whose settings, shapes and defaults are given.
        target: The library to write code for.
        kernel_shape: The shape of a convolution's kernel array; for the others, the window.
        input_shape: The shape of the input, with `None` for unknown sizes. It is asked for where
            the answer depends on it, and the code then refuses sizes that it would get wrong.
        **settings: The source's keyword arguments.

    Examples:
        >>> settings = {"kernel_shape": (3, 8, 4), "strides": 2, "padding": "same"}
        >>> up = tr.translate("conv_transpose", "keras", "torch", **settings)
        >>> up.arguments["padding"], up.code.splitlines()[-1]
        ((0,), '    return x[:, :, :-1]')
        >>> up.convert_kernel(np.ones((3, 8, 4))).shape
        (4, 8, 3)
    """
    op = option("op", op, request.TRANSLATABLE)
    source = option("source", source, tuple(DIALECTS))
    target = option("target", target, tuple(DIALECTS))
    operation, shapes, source_shape = request.read(op, source, kernel_shape, input_shape, settings)
    dialect, rank = DIALECTS[target], operation.rank

    order = dialect.convention.kernel_layout(operation.op, rank) if shapes.kernel else ""
    axes = tuple([operation.kernel_layout.index(letter) for letter in order])
    flips = tuple([i for i, letter in enumerate(order) if operation.flipped and letter not in "IO"])
    converted = replace(shapes, kernel=tuple([shapes.kernel[axis] for axis in axes]))
    target_shape = converted.kernel
    if operation.depthwise and source in request.OWN_DEPTHWISE and order.startswith("O"):
        axes = (rank, rank + 1, *range(rank))  # Its two channel axes stay in their order.
    if operation.depthwise and target in request.OWN_DEPTHWISE:
        *window, _, outputs = target_shape
        target_shape = (*window, operation.groups, outputs // operation.groups)
    else:
        operation = replace(operation, depthwise=False)
    script = Script(target, operation, converted)

    reshaped = target_shape if target_shape != tuple([source_shape[axis] for axis in axes]) else ()
    opening = [_docstring(dialect, operation, axes, flips, reshaped), *_guard(script, shapes)]
    code = dialect.program(["x", "kernel"] if order else ["x"], opening, script.steps)
    function = None if script.native is None else dialect.function(script.native)
    direct = function is not None and len(script.steps) == 1
    found = function, script.arguments, direct, code
    return Translation(op, source, target, *found, source_shape, axes, flips, target_shape)


def _docstring(
    dialect: Dialect, operation: OperationSpec, axes: Shape, flips: Shape, reshaped: Shape
) -> str:
    layout = image_layout(operation.rank, dialect.convention.CHANNELS_FIRST)
    text = f"Compute {operation.op} on an x of {layout}"
    if operation.op == "patches":
        return f'"""{text}. The result is {operation.patch_layout}."""'
    if not axes:
        return f'"""{text}."""'
    changes = [f"transposed by {axes}"] * (list(axes) != sorted(axes))
    changes += [f"flipped along axes {flips}"] * bool(flips)
    changes += [f"reshaped to {reshaped}"] * bool(reshaped)
    how = ", then ".join(changes) or "as it is"
    return f'"""{text}.\n\nPass the kernel of the source, {how}.\n"""'


def _guard(script: Script, shapes: Shapes) -> list[str]:
    """Statements that refuse the input sizes for which the steps would be wrong."""
    tests, wanted = [], []
    for i, (size, period, least) in enumerate(zip(shapes.sizes, script.periods, script.least)):
        given, text = f"x.shape[{script.first_spatial + i}]", "any"
        if script.dialect.traces_without_sizes:
            given = f"({given} or {size or least})"
        if period == 0:
            tests.append(f"{given} != {size}")
            text = literal(size)
        elif period > 1:
            tests.append(f"{given} % {period} != {size % period}")
            text = f"{size} + {period} * i"
        if least > 1:
            tests.append(f"{given} < {least}")
            text += f" >= {least}"
        wanted.append(text)
    if not tests:
        return []
    message = f"Translated for spatial sizes {tuple_of(wanted)}, but x has shape {{x.shape}}."
    return [f"if {' or '.join(tests)}:", *indent([f'raise ValueError(\n    f"{message}"\n)'])]
