"""`explain`: what an operation does to an input of some shape, in words and as a picture."""

import inspect
from dataclasses import asdict, dataclass, field, replace
from math import gcd, prod
from typing import Any

import numpy as np

from transom.backends import backend_of
from transom.conventions.settings import constant, number
from transom.geometry.arguments import integers, option, show
from transom.geometry.kernel_layout import KernelLayout
from transom.geometry.layout import Layout
from transom.geometry.shapes import read_shape
from transom.geometry.sizes import Shape, known
from transom.ops.choice import candidates, choose
from transom.ops.executable import dtype_to_compute_in
from transom.ops.wrappers import FUNCTIONS
from transom.porting import picture, wording
from transom.porting.coverage import AnyCoverage, BinCoverage, Coverage
from transom.spec.backend import Backend
from transom.spec.call import INDICES, Call, Operation, Plan
from transom.spec.dtypes import NUMERIC
from transom.spec.engines import NATIVE
from transom.spec.implementation import Cost
from transom.spec.operations import CONV, CONV_TRANSPOSE, FOLD, OPERATIONS, infer, plan_from_shapes
from transom.spec.plan_convolutions import kernel_arrangement

#: The cost models count in floats, and list a transposed convolution's phases one by one.
_MOST_BITS, _MOST_PHASES = 256, 4096


@dataclass(frozen=True)
class AxisReport:
    """One spatial axis. For `conv_transpose` and `fold`, `unread` and `overlap` are the output's.

    Attributes:
        padding: The elements added before and after; for those two, the ones cropped.
        overhang: The elements past the padding that `ceil` lets the last window cover.
        shift: How far `cover="shift"` moves the last window back from where the stride puts it.
        unread: The elements that no window reaches: all of them, or the first and last 16.
        overlap: The fewest and the most taps on one element.
        inner_overlap: The same far from the ends. Unequal counts there make a checkerboard.
    """

    name: str
    input_size: int
    output_size: int
    window: int
    stride: int | None
    dilation: int
    padding: tuple[int, int]
    overhang: int
    unread_count: int
    unread: tuple[int, ...]
    overlap: tuple[int, int]
    inner_overlap: tuple[int, int]
    shift: int = 0


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` found. It prints as text, and a notebook draws it.

    Attributes:
        operations: The count of `operation_kind` that the definition takes, padding included.
        bytes: The size of each array, and of the patch matrix that `im2row` would build.
        algorithm: What would run, on an array of `library`.
    """

    op: str
    layout: str
    dtype: str
    input_shape: tuple[int | None, ...]
    output_shape: tuple[int | None, ...]
    axes: tuple[AxisReport, ...]
    operations: int
    operation_kind: str
    bytes: dict[str, int]
    library: str
    algorithm: str
    _coverage: tuple[AnyCoverage, ...] = field(compare=False)

    @property
    def transposed(self) -> bool:
        """Whether the windows lie on the output, and add into it."""
        return OPERATIONS[self.op].transposed

    @property
    def checkerboard(self) -> bool:
        """Whether neighbouring outputs get different numbers of terms, far from the ends."""
        return self.transposed and any(len(set(axis.inner_overlap)) > 1 for axis in self.axes)

    def to_dict(self) -> dict[str, Any]:
        """The findings as plain values, ready for JSON."""
        found = {name: value for name, value in vars(self).items() if name != "_coverage"}
        axes = [asdict(axis) for axis in self.axes]
        return {**found, "axes": axes, "bytes": dict(self.bytes), "checkerboard": self.checkerboard}

    def to_svg(self) -> str:
        """Draw the last two spatial axes, as a whole SVG document."""
        return picture.draw(self.to_dict(), self._coverage, self.transposed)

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __repr__(self) -> str:
        return wording.describe(self.to_dict(), self.transposed)


def explain(op: str, input_shape: Any, window: Any, *, layout: str, **settings: Any) -> Explanation:
    """Work out an operation's sizes, padding, unread elements, overlaps and cost, without arrays.

    Args:
        op: An operation's name, such as "conv_transpose".
        input_shape: The shape of its input. A batch size of `None` counts as 1 in the costs.
        window: The window's size; for adaptive pooling, `output_size`.
        layout: One letter an axis, such as "NHWC".
        **settings: The operation's own, and these. `filters`: a convolution's output channels, as
            many as the input's by default. `like`: an array of the library to name the algorithm
            for, NumPy by default. `dtype`: that of `like`, or "float32" by default.

    Examples:
        >>> found = tr.explain("conv", (1, 8, 3), 3, layout="NWC", stride=2, filters=16)
        >>> found.output_shape, found.axes[0].unread, found.axes[0].overlap
        ((1, 3, 16), (7,), (0, 2))
    """
    # Where indices place the elements, there are no windows to explain.
    windowed = [name for name, each in OPERATIONS.items() if INDICES not in each.operands.values()]
    return _explain(OPERATIONS[option("op", op, windowed)], input_shape, window, layout, settings)


def _explain(
    op: Operation, input_shape: Any, window: Any, layout: str, settings: dict[str, Any]
) -> Explanation:
    shape = read_shape("input_shape", constant("input_shape", input_shape))
    like, dtype, filters = [settings.pop(name, None) for name in ("like", "dtype", "filters")]
    b, like = backend_of("like", np.float32(0) if like is None else like)
    dtype = _read_dtype(b.dtype(like) if dtype is None else dtype)
    _check_names(op, settings, filters)
    for name in ("bias", *op.factors):
        settings.pop(name, None)  # It changes no size.
    settings = {name: constant(name, value) for name, value in settings.items()}
    window, settings["layout"] = constant("window", window), layout
    arrays, settings = _arguments(op, shape, window, filters, settings)
    plan = plan_from_shapes(op, **arrays, **settings)
    call = plan.call
    if not known(*call.sizes, *call.positions, call.channels):
        raise ValueError(
            f"input_shape={show(shape)} has an unknown size that is no batch size. Give them all."
        )

    _, result = infer(b, op, {name: (sizes, dtype) for name, sizes in arrays.items()}, settings)[0]
    operations, sizes = _operations(op, call), _bytes(op, plan, shape, dtype, result)
    if max(operations[0], *sizes.values()).bit_length() > _MOST_BITS:
        raise ValueError(
            f"input_shape={show(shape)} with these settings takes more than 2**{_MOST_BITS} bytes "
            "or operations, too many to explain. Check the sizes."
        )
    if call.bins:
        coverage: list[AnyCoverage] = [BinCoverage(bins) for bins in call.bins]
    else:
        coverage = [Coverage(axis) for axis in call.axes]
    return Explanation(
        op.name,
        "".join(Layout.of(layout, len(plan.result.shape if op is FOLD else shape)).tokens),
        dtype,
        shape,
        plan.result.shape,
        tuple([_report(call, i, each) for i, each in enumerate(coverage)]),
        *operations,
        sizes,
        b.name,
        _algorithm(b, call, dtype_to_compute_in(b, plan, result) or result),
        tuple(coverage),
    )


def _read_dtype(dtype: Any) -> str:
    name = getattr(dtype, "name", None) or getattr(dtype, "__name__", None) or str(dtype)
    return option("dtype", name.rpartition(".")[2], NUMERIC)


def _check_names(op: Operation, settings: dict[str, Any], filters: Any) -> None:
    parameters = inspect.signature(FUNCTIONS[op.name]).parameters.values()
    names = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.name != "layout"]
    names += ["filters"] * op.convolves + ["like"] + ["dtype"] * ("dtype" not in names)
    for name in [*settings, *["filters"] * (filters is not None)]:
        if name not in names:
            raise TypeError(f"{show(name)} is not a setting of {op.name}. Use {', '.join(names)}.")
    if op is FOLD and "output_size" not in settings:
        raise TypeError("fold has no default for output_size. Give the result's spatial sizes.")


def _arguments(
    op: Operation, shape: Shape, window: Any, filters: Any, settings: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The shapes of the operation's arrays, with one made up for a kernel, and its settings."""
    if "taps" in op.operands:
        sizes = integers("window", window, Layout.of(settings["layout"], len(shape)).rank)
        return {"x": shape, "taps": tuple([(size,) for size in sizes])}, settings
    if not op.convolves:  # The window is the function's second parameter, whatever its name.
        first, second, *_ = inspect.signature(FUNCTIONS[op.name]).parameters
        return {first: shape}, {**settings, second: window}
    form = Layout.of(settings["layout"], len(shape))
    batch, _, channels = form.split(shape)
    if channels is None:
        raise ValueError(f"input_shape={show(shape)} has an unknown channel count. Give it.")
    groups = number("groups", settings.get("groups", 1))
    filters = channels if filters is None else number("filters", filters)
    if channels % groups or filters % groups:
        raise ValueError(
            f"groups={groups} does not divide both the {channels} input channels and "
            f"filters={filters}. Use a number of groups that does."
        )
    order = KernelLayout.of(settings.get("kernel_layout"), form, op.transposed)
    source, target = (filters, channels) if op.transposed else (channels, filters)
    leading = (batch if order.batch == "..." else (batch or (1,))[-1:]) if order.batch else None
    size = integers("window", window, form.rank)
    kernel = kernel_arrangement(order, leading, size, source // groups, target).shape
    rest = {name: value for name, value in settings.items() if name != "per_example"}
    if "kernel" in op.operands:
        return {"x": shape, "kernel": kernel}, rest
    grad = plan_from_shapes(CONV, shape, kernel, **rest).result.shape
    return {"x": shape, "grad": grad}, {**settings, "window": window}


def _report(call: Call, i: int, counts: AnyCoverage) -> AxisReport:
    sizes = (counts.size, counts.output_size)
    given, made = sizes[::-1] if call.op.transposed else sizes
    found: Any = counts.unread_count, tuple(counts.unread), counts.overlap, counts.inner_overlap
    if call.bins:
        bins = call.bins[i]
        return AxisReport(bins.name, given, made, bins.longest, None, 1, (0, 0), 0, *found)
    axis = call.axes[i]
    low, high = axis.pad
    if call.op is CONV_TRANSPOSE:
        high = axis.reach - low - axis.size
    steps = axis.window, axis.stride, axis.dilation
    shift = -axis.room % axis.stride if axis.shifted else 0
    report = AxisReport(axis.name, given, made, *steps, (low, high), axis.overhang, *found)
    return replace(report, shift=shift)


def _count(sizes: Shape) -> int:
    return prod([1 if size is None else size for size in sizes])


def _operations(op: Operation, call: Call) -> tuple[int, str]:
    if "taps" in op.operands:
        taps = sum([count for count in call.window if count > 1]) or 1
        return _count(call.result_shape) * taps, "multiply-adds"
    if call.bins:
        # The inner bounds that fall inside an element put it in two bins.
        reads = [b.size + b.output_size - gcd(b.size, b.output_size) for b in call.bins]
    else:
        reads = [*call.positions, *call.window]
    count = _count((call.batch, call.channels, *reads))
    if op.convolves:
        return count * call.filters // call.groups, "multiply-adds"
    if op.selects:
        return count, "comparisons"
    return count, "additions" if op.reduction or op.transposed else "copies"


def _bytes(op: Operation, plan: Plan, shape: Shape, dtype: str, result: str) -> dict[str, int]:
    call = plan.call
    given, made = [2 if name == "bfloat16" else np.dtype(name).itemsize for name in (dtype, result)]
    sizes = {"input": _count(shape) * given}
    if op.convolves:
        sizes[op.names[1]] = _count(plan.inputs[1].shape) * given
    sizes["output"] = _count(plan.result.shape) * made
    if op is CONV:
        matrix = (call.batch, *call.positions, *call.window, call.channels)
        sizes["patch_matrix"] = _count(matrix) * made
    return sizes


def _algorithm(b: Backend, call: Call, dtype: str) -> str:
    call = call if known(call.batch) else replace(call, batch=1)
    chosen = choose(b, call, dtype)
    phases = prod([min(a.stride // gcd(a.stride, a.dilation), a.window) for a in call.axes])
    if call.op is CONV_TRANSPOSE and chosen.compiled and phases > _MOST_PHASES:
        return f"a kernel for each of {phases:,} output phases"
    if chosen.describe is not None:
        return chosen.describe(b, call, dtype)
    reason = _why_lowered(b, call, dtype) if call.algorithm == "auto" else None
    return f"the {chosen.name} lowering" + (f", because {reason}" if reason else "")


def _why_lowered(b: Backend, call: Call, dtype: str) -> str | None:
    """Why the library's usual implementation does not serve the call, if it does not."""
    for usual in candidates(b.tuning, call):
        if usual.cost is Cost.USUAL:
            barred = usual.compiled and b.engine == NATIVE
            return "the engine is 'native'" if barred else usual.refusal(b.context, call, dtype)
    return f"{b.name} has no operation of its own for it"
