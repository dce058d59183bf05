"""`activation(result + residual)` on a tile that is still in the cache. Each is one unit."""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import length, reader, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    VECTOR,
    convert,
    load,
    polynomial,
    size_of,
    splat,
    split_exp,
    store,
    where_less,
)
from transom.kernels.cpu.conv.tables import EpilogueTable
from transom.kernels.cpu.tiles.grid_code import walk
from transom.spec.epilogue import TAIL_END, TAIL_KNEE, normal_tail

_epilogue, _tail = reader(EpilogueTable), polynomial(normal_tail)


def _unit(function: Any) -> Any:
    """Make the epilogue from `function(x, zeros, parameter)`, all three of which are vectors."""
    activate = inlined(function)

    @compiled
    def epilogue(zero: Any, table: int, tile: int, out: int, residual: int, workspace: int) -> None:
        plan, zeros = _epilogue(table, 0), splat(zero)
        parameter = splat(
            convert(zero, load(0.0, plan.parameters) if length(plan.parameters) else 0)
        )
        rows, count = walk(plan.rows, tile, workspace)
        addends = walk(plan.residual_rows, tile, workspace)[0] if residual else rows
        size = word(tile, 2 * plan.lane_axis + 1) * size_of(zero)
        for i in range(count):
            row, addend, at = out + word(rows, i), residual + word(addends, i), 0
            while at < size:
                x = load(zeros, row + at)
                if residual:
                    x = x + load(zeros, addend + at)
                store(row + at, activate(x, zeros, parameter))
                at += VECTOR

    return epilogue


@inlined
def _clip(x: Any, low: Any, high: Any) -> Any:
    """A NaN fails both tests, and so stays."""
    return where_less(x, low, low, where_less(high, x, high, x))


@inlined
def _minus_abs(x: Any, zeros: Any) -> Any:
    return where_less(x, zeros, x, zeros - x)


@inlined
def _sigmoid(x: Any, zeros: Any) -> Any:
    power, small = split_exp(_minus_abs(x, zeros))
    exp = power * small + power
    return where_less(x, zeros, exp, zeros + 1) / (exp + 1)


def _tanh(x: Any, zeros: Any, _: Any) -> Any:
    power, small = split_exp(_minus_abs(x, zeros) * 2)
    less_one = power * small + (power - 1)  # exp - 1, without cancelling digits near 0.
    negative = less_one / (less_one + 2)
    return where_less(x, zeros, negative, zeros - negative)


def _gelu(x: Any, zeros: Any, _: Any) -> Any:
    near = _clip(zeros - _minus_abs(x, zeros), zeros, zeros + TAIL_END)
    power, small = split_exp(x * x * -0.5)
    tail = _tail((near - TAIL_KNEE) / (near + TAIL_KNEE)) * (power * small + power)
    return x * where_less(x, zeros, tail, zeros + 1 - tail)


identity = _unit(lambda x, zeros, _: x)
relu = _unit(lambda x, zeros, _: where_less(x, zeros, zeros, x))
relu6 = _unit(lambda x, zeros, _: _clip(x, zeros, zeros + 6))
leaky_relu = _unit(lambda x, zeros, slope: where_less(x, zeros, x * slope, x))
hardswish = _unit(lambda x, zeros, _: x * (_clip(x + 3, zeros, zeros + 6) / 6))
sigmoid = _unit(lambda x, zeros, _: _sigmoid(x, zeros))
silu = _unit(lambda x, zeros, _: x * _sigmoid(x, zeros))
tanh, gelu = _unit(_tanh), _unit(_gelu)
