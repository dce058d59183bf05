"""Which calls the CPU kernels serve. A backend registers these, with what they cost there."""

from dataclasses import replace
from math import prod
from typing import Any

from transom.geometry.sizes import known
from transom.kernels.bridge import executables
from transom.spec import operations as ops
from transom.spec.backend import Backend
from transom.spec.call import BIAS, KERNEL, Call, Form, Operation
from transom.spec.dtypes import WHOLE_64, is_integer
from transom.spec.implementation import Implementation, Refusal
from transom.spec.plan_reduce import statistic_of, tap_count
from transom.spec.reductions import SUM

FLOATS = ("float32", "float64")
#: The dtypes that are converted to and from those a tile at a time, with their sizes in bytes.
STORED = {
    **{"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "int32": 4, "uint32": 4},
    **{"int64": 8, "uint64": 8, "float16": 2, "bfloat16": 2, "float32": 4, "float64": 8},
}
#: Those that are also read in the other byte order, by their names as `Operand.stored` gives them.
SWAPPED = {f"swapped {dtype}": dtype for dtype in ("int16", "uint16", "float16")}
READABLE = (*STORED, *SWAPPED)
#: The names of dtypes whose elements are references, or have no bytes.
_NOT_BYTES = ("object", "void", "str", "bytes")
#: The widest padding that repeats the image which the kernel of `fold` takes.
_WIDEST = 4096
#: `reduce` takes a window that spans up to so many elements, even on a far smaller input.
_LARGEST_WINDOW = 1 << 20
#: A separable filter whose window has more taps than this is best taken one axis at a time.
_LARGEST_HALO = 1 << 17


def can_convert(form: Form, dtype: str) -> bool:
    """Whether a kernel that converts reads or writes such an array a tile at a time.

    Weights are packed again and again, so they had better be converted beforehand.
    """
    return dtype in READABLE and form is not KERNEL and form is not BIAS


def _empty(call: Call) -> str | None:
    filled = call.channels and call.filters and all(call.sizes)
    return None if filled else "the input has no elements"


def _moves(context: Any, call: Call, dtype: str) -> str | None:
    return f"the kernels copy bytes, and {dtype} has none" if dtype in _NOT_BYTES else _empty(call)


def _computes(context: Any, call: Call, dtype: str) -> str | None:
    if dtype not in FLOATS:
        return f"the kernels compute in float32 and float64, not in {dtype}"
    return _empty(call)


def _selects(context: Any, call: Call, dtype: str) -> str | None:
    held = dtype in STORED and dtype not in ("int64", "uint64")
    return _empty(call) if held else _computes(context, call, dtype)


def _folds(context: Any, call: Call, dtype: str) -> str | None:
    if reason := _computes(context, call, dtype):
        return reason
    repeating = [axis for axis in call.axes if axis.repeats]
    narrow = all(known(a.size, *a.pad) and max(a.pad) <= min(a.size, _WIDEST) for a in repeating)
    return None if narrow else "its kernel knows no padding that repeats the image many times"


def _convolves(context: Any, call: Call, dtype: str) -> str | None:
    if reason := _computes(context, call, dtype):
        return reason
    if call.op.transposed and call.repeats:
        return "its kernel crops the padding, and cannot add it to the elements that it repeats"
    # The name promises F(4x4, 3x3). Only "auto" takes that kernel to other windows.
    last = [(axis.window, axis.stride, axis.dilation) for axis in call.axes[-2:]]
    if call.algorithm == "winograd" and last != [(3, 1, 1)] * 2:
        return "it needs a 3x3 window, stride 1 and dilation 1 on the last two spatial axes"
    return None


def _separates(context: Any, call: Call, dtype: str) -> str | None:
    if prod([axis.window for axis in call.axes]) > max(_LARGEST_HALO, *call.window):
        return "its tiles would be mostly halo"
    return _computes(context, call, dtype)


def _unpools(context: Any, call: Call, dtype: str) -> str | None:
    steps = call.result_strides[1:-1]
    lines = zip(steps, steps[1:], call.sizes[1:])
    if not all(call.positions) or any(outer != inner * size for outer, inner, size in lines):
        return "its kernel needs the spatial axes side by side and in order, and some values"
    return _computes(context, call, dtype)


def _reduces(context: Any, call: Call, dtype: str) -> str | None:
    own = statistic_of(call)
    if dtype not in STORED or call.result_dtype not in STORED:
        return f"its kernels take real numbers of up to 64 bits, not {dtype} to {call.result_dtype}"
    if not known(call.batch, call.channels, *call.sizes):
        return "its kernels need the input's sizes"
    exact = own.reduction.selects or own.reduction is SUM or is_integer(call.result_dtype)
    terms = tap_count(call) if own.reduction is SUM else 1
    if is_integer(dtype) and exact and terms * 256 ** STORED[dtype] > WHOLE_64:
        return f"float64, in which its kernels would compute, is not exact for {dtype}"
    if prod([axis.extent for axis in call.axes]) > max(_LARGEST_WINDOW, 4 * prod(call.sizes)):
        return "its kernels hold all that a window spans, which is far more than the input"
    return _empty(call)


def _run(b: Backend, call: Call, *arrays: Any) -> Any:
    return b.bridge.run(call, *arrays)


def _run_converting(b: Backend, call: Call, *arrays: Any) -> Any:
    if call.working is None:
        return b.bridge.run(call, *arrays)
    # After the operands come the weights of a fold, or a convolution's residual.
    forms = [*call.op.operands.values(), KERNEL if call.op is ops.FOLD else call.op.result]
    ready = [
        x if x is None or can_convert(form, b.dtype(x)) else b.cast(x, call.working)
        for x, form in zip(arrays, forms)
    ]
    if call.op is not ops.CONV_KERNEL_GRAD:
        return b.bridge.run(call, *ready)
    sums = b.bridge.run(replace(call, result_dtype=call.working), *ready)
    return b.cast(sums, call.result_dtype or call.working)


def _describe(b: Backend, call: Call, dtype: str) -> str:
    return f"Transom's kernel: {executables().describe(call, dtype)}"


def _kernel(op: Operation, unsupported: Refusal, **more: bool) -> Implementation:
    facts: Any = {"compiled": True, "preparable": True, "describe": _describe, **more}
    converts = op.reduction is not None or op.multiplies or op is ops.FOLD
    run = _run_converting if converts else _run
    return Implementation(op, "kernel", run, unsupported, converts=converts, **facts)


#: The separable kernel has no derivatives, so a framework cannot take it with the others.
SEPARABLE = _kernel(ops.SEPARABLE, _separates)
IMPLEMENTATIONS = [
    _kernel(ops.PATCHES, _moves, shifts=True),
    _kernel(ops.FOLD, _folds, shifts=True, weighs=True),
    _kernel(ops.CONV, _convolves, fuses=True),
    _kernel(ops.CONV_TRANSPOSE, _convolves, fuses=True),
    _kernel(ops.CONV_KERNEL_GRAD, _computes),
    _kernel(ops.MAX_POOL, _selects),
    _kernel(ops.AVG_POOL, _computes),
    _kernel(ops.SUM_POOL, _computes),
    _kernel(ops.ADAPTIVE_AVG_POOL, _computes),
    _kernel(ops.ADAPTIVE_MAX_POOL, _selects),
    _kernel(ops.MAX_UNPOOL, _unpools),
    _kernel(ops.SCATTER_ADD, _unpools),
    _kernel(ops.REDUCE, _reduces),
]
