"""The definition of each operation. Everything that must know an operation's facts reads these."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from transom.geometry import shapes
from transom.geometry.arguments import option
from transom.geometry.sizes import Shape
from transom.spec import call as forms
from transom.spec import dtypes, plan_reduce
from transom.spec.call import BIAS, FEATURES, IMAGE, INDICES, KERNEL, Call, Form, Operation, Plan
from transom.spec.plan_convolutions import plan_conv_kernel_grad, plan_convolution
from transom.spec.plan_separable import each_array, plan_joined, plan_separable
from transom.spec.plan_windows import (
    plan_adaptive_pool,
    plan_fold,
    plan_max_unpool,
    plan_patches,
    plan_pool,
)
from transom.spec.reductions import MAX, MEAN, SUM, Reduction

#: The public operations by name. Saved models refer to these names.
OPERATIONS: dict[str, Operation] = {}
#: An array's shape, with `None` for unknown sizes, and its dtype.
ArraySpec = tuple[Shape, str]


def define(op: Operation) -> Operation:
    """Make an operation known by its name, to `geometry.output_shape` too."""
    OPERATIONS[op.name] = op
    shapes.register(op.name, partial(_result_shape, op))
    return op


def pooling(name: str, reduction: Reduction, adaptive: bool = False, **more: Any) -> Operation:
    """The operation that applies `reduction` to sliding windows, or to adaptive bins."""
    planner: Any = plan_adaptive_pool if adaptive else plan_pool
    dtype = dtypes.of_selection if reduction.selects else dtypes.of_mean
    more = {"reduction": reduction, "output_size_at": 0 if adaptive else None, **more}
    return Operation(name, {"x": IMAGE}, FEATURES, planner, dtype, **more)


def plan_from_shapes(op: Operation, *arguments: Any, **settings: Any) -> Plan:
    """Plan an operation from its own arguments, with a shape in place of each array."""
    required = [name for name, form in op.operands.items() if form is not BIAS]
    given = [each_array(shapes.read_shape, *pair) for pair in zip(required, arguments)]
    settings = {name: value for name, value in settings.items() if name not in op.unplanned}
    for name in (*op.operands, *op.factors):
        if settings.get(name) is not None:
            settings[name] = each_array(shapes.read_shape, name, settings[name])
    return op.planner(op.core or op, *given, *arguments[len(given) :], **settings)


def _result_shape(op: Operation, *arguments: Any, **settings: Any) -> Shape:
    return plan_from_shapes(op, *arguments, **settings).result.shape


def infer(
    b: dtypes.Widths, op: Operation, arrays: Mapping[str, ArraySpec], settings: Mapping[str, Any]
) -> list[ArraySpec]:
    """Describe each result, or raise what the operation would. All arguments go by name."""
    plan = plan_from_shapes(op, **{name: shape for name, (shape, _) in arrays.items()}, **settings)
    given = {name: dtype for name, (_, dtype) in arrays.items()}
    result = op.dtype(b, given, settings)
    if op.typed is not None:
        op.typed(plan.call, given, result)
    indices = [b.widest_int] if plan.call.return_indices else []
    return [(plan.result.shape, dtype) for dtype in (result, *indices)]


def named(name: str) -> Operation:
    """The operation that a caller's argument `op` names."""
    return OPERATIONS[option("op", name, tuple(OPERATIONS))]


def adjoint(call: Call, operand: str, order: tuple[int, ...] = ()) -> tuple[Call, list[Form]]:
    """The call that gives the gradient of `call` by an operand, and the forms of its operands.

    The one that has the form of the result of `call` is the gradient by that result.
    """
    op = OPERATIONS[call.op.adjoints[operand]]
    taken = [form for form in op.operands.values() if form is not BIAS]
    fast = call.fast_algorithms and call.algorithm != "direct"
    bare = replace(call, op=op, algorithm="auto", fast_algorithms=fast, epilogue=None)
    return replace(bare, memory_order=order), taken


PATCHES = define(
    Operation(
        "patches",
        {"x": IMAGE},
        forms.PATCHES,
        plan_patches,
        dtypes.of_patches,
        unplanned=("pad_value",),
        adjoints={"x": "fold"},
    )
)
FOLD = define(
    Operation(
        "fold",
        {"patches": forms.PATCHES},
        IMAGE,
        plan_fold,
        dtypes.of_fold,
        unplanned=("reduce",),
        factors=("weights",),
        adjoints={"patches": "patches"},
        output_size_at=2,
    )
)
CONV = define(
    Operation(
        "conv",
        {"x": IMAGE, "kernel": KERNEL, "bias": BIAS},
        FEATURES,
        plan_convolution,
        dtypes.of_products,
        adjoints={"x": "conv_transpose", "kernel": "conv_kernel_grad"},
        algorithms=("auto", "native", "direct", "im2row", "winograd", "fft"),
    )
)
CONV_TRANSPOSE = define(
    Operation(
        "conv_transpose",
        {"x": FEATURES, "kernel": KERNEL, "bias": BIAS},
        IMAGE,
        plan_convolution,
        dtypes.of_products,
        adjoints={"x": "conv", "kernel": "conv_kernel_grad"},
        algorithms=("auto", "native", "direct", "dilation", "subkernels", "subkernel_matrix"),
        output_size_at=6,
    )
)
CONV_KERNEL_GRAD = define(
    Operation(
        "conv_kernel_grad",
        {"x": IMAGE, "grad": FEATURES},
        KERNEL,
        plan_conv_kernel_grad,
        dtypes.of_products,
        adjoints={"x": "conv_transpose", "grad": "conv"},
    )
)
#: `conv_separable` once its vectors of taps are joined.
SEPARABLE = Operation(
    "separable", {"x": IMAGE, "taps": forms.TAPS}, FEATURES, plan_joined, dtypes.of_products
)
CONV_SEPARABLE = define(
    replace(SEPARABLE, name="conv_separable", planner=plan_separable, core=SEPARABLE)
)
#: The sums of windows, which have no public function of their own.
SUM_POOL = pooling("sum_pool", SUM)
MAX_POOL = define(pooling("max_pool", MAX))
AVG_POOL = define(pooling("avg_pool", MEAN, unplanned=("quantize",)))
LP_POOL = define(pooling("lp_pool", SUM, unplanned=("p",), core=SUM_POOL))
MAX_UNPOOL = define(
    Operation(
        "max_unpool",
        {"x": FEATURES, "indices": INDICES},
        IMAGE,
        plan_max_unpool,
        dtypes.of_unpooling,
    )
)
#: Unpooling in which the values of equal indices add up: the gradient of a maximum.
SCATTER_ADD = replace(MAX_UNPOOL, name="scatter_add")
ADAPTIVE_AVG_POOL = define(pooling("adaptive_avg_pool", MEAN, adaptive=True))
ADAPTIVE_MAX_POOL = define(pooling("adaptive_max_pool", MAX, adaptive=True))
#: Its implementations take `x` in any dtype, and write the call's `result_dtype`.
REDUCE = define(
    Operation(
        "reduce",
        {"x": IMAGE},
        FEATURES,
        plan_reduce.plan_reduce,
        plan_reduce.result_dtype,
        typed=plan_reduce.typed,
    )
)
