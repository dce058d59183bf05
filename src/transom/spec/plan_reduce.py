"""The plan for `reduce`, and what its settings mean for an input of some dtype."""

from dataclasses import replace
from math import prod
from numbers import Real
from typing import Any

from transom.geometry.arguments import Ints, flag, integer, option, show
from transom.geometry.footprint import Footprint, fewest_taps
from transom.geometry.layout import Layout
from transom.geometry.padding import IGNORE, PAD_MODES, Padding, PadMode
from transom.geometry.sizes import Shape
from transom.geometry.window import Window
from transom.spec import dtypes
from transom.spec.call import Call, Operation, Plan
from transom.spec.plan_windows import channelwise_plan, with_pad_mode
from transom.spec.reductions import (
    FUNCTION,
    QUANTILE,
    REDUCTIONS,
    STD,
    SUM,
    VAR,
    Reduction,
    Statistic,
)


def plan_reduce(
    op: Operation,
    x: Shape,
    window: Any,
    reduction: Any,
    layout: str,
    stride: Ints = 1,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "ignore",
    pad_value: Any = 0,
    skip_nan: bool = False,
    min_count: int = 1,
    ddof: int = 0,
    q: float | None = None,
    dtype: Any = None,
) -> Plan:
    """The call is complete only after `typed`."""
    form = Layout.of(layout, len(x))
    batch, spatial, channels = form.split(x)
    footprint = Footprint.of(window)
    if footprint is not None and len(footprint.shape) != form.rank:
        raise ValueError(
            f"window is a footprint of shape {show(footprint.shape)}, but layout={layout!r} has "
            f"{form.rank} spatial {'axis' if form.rank == 1 else 'axes'}. Give it an axis for each."
        )
    size = window if footprint is None else footprint.shape
    slide = Window.of(size, rank=form.rank, stride=stride, dilation=dilation, padding=padding)
    axes = with_pad_mode(slide.bind(spatial, form.spatial), pad_mode, (IGNORE, *PAD_MODES))
    kind, ddof = read_reduction(reduction), integer("ddof", ddof, 0)
    if ddof and kind not in (VAR, STD):
        raise ValueError(f"ddof={ddof} is for 'var' and 'std', not {show(reduction)}. Omit it.")
    statistic = Statistic(
        kind,
        None if footprint is None or all(footprint.mask) else footprint,
        pad_value,
        flag("skip_nan", skip_nan),
        max(integer("min_count", min_count, 0), 0 if kind is SUM else ddof + 1),
        ddof,
        _read_q(q, reduction),
    )
    result = form.arrangement(batch, [axis.output_size for axis in axes], channels)
    inputs = [form.arrangement(batch, spatial, channels)]
    return channelwise_plan(op, batch, channels, inputs, result, axes=axes, statistic=statistic)


def read_reduction(reduction: Any) -> Reduction:
    if reduction is FUNCTION or callable(reduction):
        return FUNCTION
    return REDUCTIONS[option("reduction", reduction, tuple(REDUCTIONS))]


def _read_q(q: Any, reduction: Any) -> float:
    if not (isinstance(reduction, str) and reduction.lower() == "quantile"):
        if q is not None:
            raise ValueError(f"q={show(q)} is for reduction='quantile'. Use that, or leave q out.")
        return 0.5
    if q is None:
        raise ValueError("reduction='quantile' needs q. Pass a number from 0 to 1, such as q=0.9.")
    if isinstance(q, bool) or not isinstance(q, int | float | Real):
        raise TypeError(f"q={show(q)} is not a number. Pass a single one from 0 to 1.")
    if not 0 <= q <= 1:  # type: ignore[operator]
        raise ValueError(f"q={show(q)} is outside 0 to 1. For the 90th percentile, pass q=0.9.")
    return float(q)


def natural_dtype(b: dtypes.Widths, reduction: Reduction, dtype: str) -> str:
    """That of the result where the caller asks for no other."""
    if reduction.selects or reduction is QUANTILE:
        dtypes.ordered_dtype(dtype, "order")
    if reduction.selects:
        return dtype
    return (dtypes.sum_dtype if reduction is SUM else dtypes.mean_dtype)(b, "x", dtype)


def result_dtype(b: dtypes.Widths, given: dtypes.Dtypes, settings: dtypes.Settings) -> str:
    natural = natural_dtype(b, read_reduction(settings["reduction"]), given["x"])
    return dtypes.converted(b, natural, settings.get("dtype"))


def typed(call: Call, given: dtypes.Dtypes, result: str) -> Call:
    """The call for an `x` and a result of these dtypes, without the settings that they void."""
    own, dtype = statistic_of(call), given["x"]
    skip_nan = own.skip_nan and not dtypes.is_integer(dtype)
    own = replace(own, pad_value=padding_value(call, dtype), skip_nan=skip_nan)
    exact = dtypes.is_integer(dtype) and (own.reduction.selects or own.reduction is SUM)
    if exact and dtypes.is_integer(result):
        fewest = fewest_taps(call.axes, own.footprint)
        if fewest < own.min_count:
            raise ValueError(
                f"A window has {fewest} elements, fewer than min_count={own.min_count}, and a "
                f"result of dtype {result} has no NaN to mark it. Pass dtype='float32', a lower "
                "min_count, less padding, or a pad_mode other than 'ignore'."
            )
    return replace(call, statistic=own, result_dtype=result)


def padding_value(call: Call, dtype: str) -> Any:
    """`pad_value` as an element of `dtype`, or 0 if no padding holds it."""
    filled = any(a.pad_mode == "constant" and a.pad != (0, 0) for a in call.axes)
    return dtypes.fill_value(statistic_of(call).pad_value if filled else 0, dtype)


def statistic_of(call: Call) -> Statistic:
    """That of a call of `reduce`."""
    assert call.statistic is not None
    return call.statistic


def tap_count(call: Call) -> int:
    """The elements of a window of `reduce` that lacks none."""
    footprint = statistic_of(call).footprint
    return prod(call.window) if footprint is None else footprint.count
