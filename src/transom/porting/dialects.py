"""How each target library spells an operation's call, and the few steps around it.

Every method returns source text. A dialect computes no geometry.
"""

from collections.abc import Mapping, Sequence
from math import prod
from types import ModuleType
from typing import ClassVar, TypeAlias

from transom.conventions import jax, keras, onnx, tensorflow, torch, transom
from transom.conventions.operation import Arguments, OperationSpec
from transom.geometry.padding import Pair
from transom.porting.spelling import call, indent, literal, tuple_of

#: For each axis that is cut, the source text of its start, its stop (or "") and its step.
Cuts: TypeAlias = Mapping[int, tuple[str, str, int]]


class Dialect:
    """The spelling of a library whose functions are NumPy's, under the name `module`."""

    convention: ModuleType
    #: The imports of the generated module.
    header: str
    module: str
    #: The settings beyond a zero-padded window that the library's own calls take.
    extras: tuple[str, ...] = ()
    #: The library's names for the `pad_mode`s that its padding function has.
    pad_modes: ClassVar[dict[str, str]] = {}
    #: Whether those modes may add more elements than the axis has.
    pads_any_width = False
    #: Whether a size in `x.shape` may be `None`.
    traces_without_sizes = False

    def function(self, operation: OperationSpec) -> str:
        """The name of the function that takes the arguments of the convention's `write`."""
        raise NotImplementedError

    def call(self, operation: OperationSpec, arguments: Arguments, *operands: str) -> str:
        return call(self.function(operation), *operands, **arguments)

    def has_dilation(self, operation: OperationSpec) -> bool:
        """Whether the library's convolution takes this dilation, on every device."""
        return True

    def has_groups(self, operation: OperationSpec) -> bool:
        """Whether the library's convolution takes these groups, on every device."""
        return True

    def has_depthwise(self, operation: OperationSpec) -> bool:
        """Whether TensorFlow's depthwise convolution, which Keras may run on too, takes this."""
        strides = set(operation.window.stride)
        return (
            operation.rank == 2 and len(strides) == 1 and not (operation.dilated and strides != {1})
        )

    def pad(self, x: str, pads: Sequence[Pair], value: float = 0, mode: str = "") -> str:
        extra: Arguments = {"mode": mode} if mode else {"constant_values": value} if value else {}
        return call(f"{self.module}.pad", x, literal(list(pads)), **extra)

    def slice(self, x: str, cuts: Cuts) -> str:
        parts = []
        for axis in range(max(cuts) + 1):
            start, stop, step = cuts.get(axis, ("0", "", 1))
            colon = " : " if " " in stop else ":"
            steps = [str(step)] * (step > 1)
            parts.append(colon.join(["" if start == "0" else start, stop, *steps]))
        return f"{x}[{', '.join(parts)}]"

    def stop(self, offset: str) -> str:
        """The stop of a slice, from an offset from the end that may be 0."""
        return f"{offset} or None"

    def take(self, x: str, indices: str, axis: int) -> str:
        return f"{self.module}.take({x}, {indices}, axis={axis})"

    def stack(self, item: str, loop: str) -> str:
        """The arrays of a comprehension, along a new last axis."""
        return f"{self.module}.stack([{item} {loop}], -1)"

    def reduce(self, x: str, how: str) -> str:
        """The "max" or "mean" along the last axis."""
        return f"{self.module}.{how}({x}, axis=-1)"

    def ones_like(self, x: str) -> str:
        return f"{self.module}.ones_like({x})"

    def at_least(self, x: str, value: float) -> str:
        return f"{self.module}.maximum({x}, {literal(value)})"

    def divide(self, a: str, b: str) -> str:
        return f"{a} / {b}"

    def scale(self, x: str, numerator: int, denominator: int) -> str:
        return f"{x} * ({numerator} / {denominator})"

    def split(self, x: str, parts: int) -> str:
        """Equal parts along the last axis, or along the channels of a channels-first `x`."""
        axis = 1 if x == "x" and self.convention.CHANNELS_FIRST else -1
        return f"{self.module}.split({x}, {parts}, {axis})"

    def join(self, parts: str) -> str:
        """A list of results, along their channels."""
        return f"{self.module}.concatenate({parts}, {1 if self.convention.CHANNELS_FIRST else -1})"

    def shape(self, x: str) -> str:
        return f"{x}.shape"

    def reshape(self, x: str, sizes: Sequence[str]) -> str:
        return f"{self.module}.reshape({x}, {tuple_of(sizes)})"

    def permute(self, x: str, order: Sequence[int]) -> str:
        return f"{self.module}.transpose({x}, {literal(tuple(order))})"

    def merge(self, runs: Sequence[range]) -> list[str]:
        """Statements that make each run of the axes of `x` one axis."""
        sizes = [" * ".join([f"n[{axis}]" for axis in run]) for run in runs]
        return [f"n = {self.shape('x')}", f"x = {self.reshape('x', sizes)}"]

    def program(self, operands: Sequence[str], opening: list[str], steps: list[str]) -> str:
        """A module whose `apply` starts with the statements `opening`, then returns `steps`' x."""
        body = indent([*opening, *returning(steps)])
        return "\n".join([self.header, "", "", f"def apply({', '.join(operands)}):", *body, ""])


def returning(steps: list[str]) -> list[str]:
    """Make statements, the last of which assigns `x`, return that value."""
    return [*steps[:-1], steps[-1].replace("x = ", "return ", 1)]


class TorchDialect(Dialect):
    convention, module, extras = torch, "torch", ("divisor",)
    header = "import torch\nimport torch.nn.functional as F"
    pad_modes: ClassVar = {mode: name for name, mode in torch.PAD_MODES.items()}

    def function(self, operation: OperationSpec) -> str:
        return "F.unfold" if operation.op == "patches" else f"F.{operation.op}{operation.rank}d"

    def pad(self, x: str, pads: Sequence[Pair], value: float = 0, mode: str = "") -> str:
        # PyTorch lists the last axis first.
        widths = tuple([width for pair in pads[:1:-1] for width in pair])
        extra: Arguments = {"mode": mode} if mode else {"value": value} if value else {}
        return call("F.pad", x, literal(widths), **extra)

    def take(self, x: str, indices: str, axis: int) -> str:
        return f"{x}[{':, ' * axis}{indices}]"

    def reduce(self, x: str, how: str) -> str:
        return f"{x}.{'amax' if how == 'max' else how}(-1)"

    def at_least(self, x: str, value: float) -> str:
        return f"{x}.clamp(min={literal(value)})"

    def permute(self, x: str, order: Sequence[int]) -> str:
        return f"{x}.permute{literal(tuple(order))}"


class TensorFlowDialect(Dialect):
    convention, module, header = tensorflow, "tf", "import tensorflow as tf"
    pad_modes: ClassVar = {"reflect": "REFLECT", "symmetric": "SYMMETRIC"}
    traces_without_sizes = True

    def function(self, operation: OperationSpec) -> str:
        op, rank = operation.op, operation.rank
        if op == "patches":
            return "tf.image.extract_patches" if rank == 2 else "tf.extract_volume_patches"
        if operation.depthwise:
            return "tf.nn.depthwise_conv2d"
        return "tf.nn." + op.replace("conv", f"conv{rank}d")

    def call(self, operation: OperationSpec, arguments: Arguments, *operands: str) -> str:
        if "output_shape" not in arguments:
            return super().call(operation, arguments, *operands)
        rest = {name: value for name, value in arguments.items() if name != "output_shape"}
        sizes = ["tf.shape(x)[0]", *map(literal, arguments["output_shape"][1:])]
        return super().call(operation, rest, *operands, f"output_shape=[{', '.join(sizes)}]")

    def has_dilation(self, operation: OperationSpec) -> bool:
        return operation.op == "conv" and operation.rank < 3

    has_groups = has_dilation

    def take(self, x: str, indices: str, axis: int) -> str:
        return f"tf.gather({x}, {indices}, axis={axis})"

    def reduce(self, x: str, how: str) -> str:
        return super().reduce(x, f"reduce_{how}")

    def join(self, parts: str) -> str:
        return f"tf.concat({parts}, -1)"

    def shape(self, x: str) -> str:
        return f"tf.shape({x})"


class KerasDialect(Dialect):
    convention, module, header = keras, "ops", "from keras import ops"
    pad_modes: ClassVar = {"reflect": "reflect"}
    traces_without_sizes = True

    def function(self, operation: OperationSpec) -> str:
        names = {"avg_pool": "average_pool", "patches": "image.extract_patches"}
        return "ops." + "depthwise_" * operation.depthwise + names.get(operation.op, operation.op)

    def has_dilation(self, operation: OperationSpec) -> bool:
        return operation.op == "conv"

    has_groups = has_dilation

    def take(self, x: str, indices: str, axis: int) -> str:
        return super().take(x, f"ops.array({indices})", axis)

    def shape(self, x: str) -> str:
        return f"ops.shape({x})"


class JaxDialect(Dialect):
    convention, module, header = jax, "jnp", "import jax.numpy as jnp\nfrom jax import lax"
    pad_modes: ClassVar = {mode: mode for mode in ("reflect", "symmetric", "edge", "wrap")}
    pads_any_width = True

    def function(self, operation: OperationSpec) -> str:
        names = {
            "conv": "conv_general_dilated",
            "conv_transpose": "conv_transpose",
            "patches": "conv_general_dilated_patches",
        }
        return "lax." + names.get(operation.op, "reduce_window")

    def call(self, operation: OperationSpec, arguments: Arguments, *operands: str) -> str:
        if operation.op == "max_pool":
            return super().call(operation, arguments, *operands, "-jnp.inf", "lax.max")
        if operation.op == "avg_pool":
            sums = super().call(operation, arguments, *operands, "0.0", "lax.add")
            return f"{sums} / {prod(operation.window.shape)}"
        return super().call(operation, arguments, *operands)

    def has_groups(self, operation: OperationSpec) -> bool:
        return operation.op == "conv"


class TransomDialect(Dialect):
    convention, header = transom, "import transom as tr"
    extras = ("pad_mode", "pad_value", "patch_layout")
    traces_without_sizes = True

    def function(self, operation: OperationSpec) -> str:
        return f"tr.{operation.op}"


_ONNX_BUILD = '''\
def build(dtype):
    """The ONNX model, for inputs of a NumPy dtype."""
    nodes = []

    def node(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{{len(nodes)}}"], **attributes))
        return nodes[-1].output[0]

    def constant(value, dtype="int64"):
        return node("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    {operands} = {names}
{steps}

    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    *inputs, output = [helper.make_tensor_value_info(n, element, None) for n in ({names}, x)]
    graph = helper.make_graph(nodes, "translated", inputs, [output])
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 22)])


def apply({operands}):
{opening}
    model = build(x.dtype).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(None, dict({feeds}))[0]
'''


class OnnxDialect(Dialect):
    """Here `x` is the name of a value in a graph, and each step adds nodes."""

    convention = onnx
    header = "import numpy as np\nimport onnxruntime\nfrom onnx import helper, numpy_helper"
    pad_modes: ClassVar = {mode: mode for mode in ("reflect", "edge", "wrap")}
    _END = "2**62"

    def function(self, operation: OperationSpec) -> str:
        return operation.op.replace("avg", "average").title().replace("_", "")

    def call(self, operation: OperationSpec, arguments: Arguments, *operands: str) -> str:
        return _node(self.function(operation), *operands, **arguments)

    def pad(self, x: str, pads: Sequence[Pair], value: float = 0, mode: str = "") -> str:
        widths = f"constant({literal([pair[side] for side in (0, 1) for pair in pads])})"
        if mode:
            return _node("Pad", x, widths, mode=mode)
        return _node("Pad", x, widths, *[_number(value)] * bool(value))

    def slice(self, x: str, cuts: Cuts) -> str:
        rows = [(a, b or self._END, str(axis), str(step)) for axis, (a, b, step) in cuts.items()]
        return _node("Slice", x, *[f"constant([{', '.join(column)}])" for column in zip(*rows)])

    def stop(self, offset: str) -> str:
        return f"{offset} or {self._END}"

    def take(self, x: str, indices: str, axis: int) -> str:
        return _node("Gather", x, f"constant({indices})", axis=axis)

    def stack(self, item: str, loop: str) -> str:
        taps = f"*[\n        {_node('Unsqueeze', item, 'constant([-1])')}\n        {loop}\n    ]"
        return _node("Concat", taps, axis=-1)

    def reduce(self, x: str, how: str) -> str:
        return _node(f"Reduce{how.title()}", x, "constant([-1])", keepdims=0)

    def ones_like(self, x: str) -> str:
        return _node("Expand", _number(1), _node("Shape", x))

    def at_least(self, x: str, value: float) -> str:
        return _node("Max", x, _number(value))

    def divide(self, a: str, b: str) -> str:
        return _node("Div", a, b)

    def scale(self, x: str, numerator: int, denominator: int) -> str:
        return _node("Mul", x, f"constant({numerator} / {denominator}, dtype)")

    def permute(self, x: str, order: Sequence[int]) -> str:
        return _node("Transpose", x, perm=list(order))

    def merge(self, runs: Sequence[range]) -> list[str]:
        size = 'node("ReduceProd", node("Shape", x, start=start, end=end))'
        bounds = literal([(run.start, run.stop) for run in runs])
        return [
            f"sizes = [\n    {size}\n    for start, end in {bounds}\n]",
            'x = node("Reshape", x, node("Concat", *sizes, axis=0), allowzero=1)',
        ]

    def program(self, operands: Sequence[str], opening: list[str], steps: list[str]) -> str:
        build = _ONNX_BUILD.format(
            operands=", ".join(operands),
            names=", ".join(map(literal, operands)),
            feeds=", ".join([f"{name}={name}" for name in operands]),
            steps="\n".join(indent(steps)),
            opening="\n".join(indent(opening)),
        )
        return f"{self.header}\n\n\n{build}"


def _node(op: str, *inputs: str, **attributes: object) -> str:
    return call("node", literal(op), *inputs, **attributes)


def _number(value: float) -> str:
    return f"constant({literal(value)}, dtype)"


DIALECTS: dict[str, Dialect] = {
    "torch": TorchDialect(),
    "tensorflow": TensorFlowDialect(),
    "keras": KerasDialect(),
    "jax": JaxDialect(),
    "onnx": OnnxDialect(),
    "transom": TransomDialect(),
}
