"""Picks the convolution kernel that the cost model expects to be fastest.

That depends on shapes, layout and the CPU alone, so a call gets the same kernel on every run.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from transom.kernels.cpu.conv import cycles, depthwise, folding, kernel_grad, planar, winograd
from transom.kernels.cpu.conv.direct import direct
from transom.kernels.cpu.conv.problem import Problem
from transom.kernels.cpu.tiles.regions import is_inside

#: Winograd rounds differently, so small calls, which it could not speed up much, stay exact.
_WINOGRAD_FROM = 1_000_000
#: Its least tile grows with the dilations, and may have so many elements for each channel and tap.
_LARGEST_TILE = 36 * 36
#: The rank of the cells of each of its two kernels.
WINOGRAD_RANKS = {"winograd": 2, "winograd by rows": 1}
#: More jobs than this take longer to schedule than to run.
_MOST_JOBS = 64
#: A kernel that goes tap by tap has a table or a job for each.
_MOST_TAPS = 128


class Kernel(NamedTuple):
    schedule: Callable[..., Any]
    cycles: Callable[[Problem], float]
    serves: Callable[[Problem], bool] = lambda p: True


def _skips_padding(p: Problem) -> bool:
    return p.pads_with_zeros and 1 < p.taps <= _MOST_TAPS and not all(map(is_inside, p.axes))


def _sums_lanes(p: Problem) -> bool:
    """Whether the channels fill whole vectors, and their sums can go straight to the result."""
    straight = not (p.residual or p.activation or p.out.stored)
    return p.groups == 1 and p.depth % p.lanes == 0 and straight


def _winograd(rank: int) -> Kernel:
    schedule, estimate = partial(winograd.winograd, rank=rank), partial(cycles.winograd, rank=rank)
    return Kernel(schedule, estimate, lambda p: winograd.serves(p.axes, rank))


KERNELS = {
    "direct": Kernel(direct, cycles.direct),
    "tapwise": Kernel(partial(direct, tapwise=True), cycles.tapwise, _skips_padding),
    "depthwise": Kernel(depthwise.depthwise, cycles.across_groups),
    "few channels": Kernel(depthwise.few_channels, cycles.along_rows),
    "few filters": Kernel(depthwise.few_filters, cycles.few_filters, _sums_lanes),
    "planar": Kernel(planar.planar, cycles.planar, planar.serves),
    **{name: _winograd(rank) for name, rank in WINOGRAD_RANKS.items()},
}
GRADIENT_KERNELS = {
    "direct": Kernel(kernel_grad.direct_grad, cycles.direct_grad),
    "tapwise": Kernel(kernel_grad.tapwise_grad, cycles.tapwise_grad, _skips_padding),
    "depthwise": Kernel(kernel_grad.depthwise_grad, partial(cycles.across_groups, gradient=True)),
    "few filters": Kernel(
        kernel_grad.few_filters_grad, cycles.few_filters_grad, lambda p: p.groups == 1
    ),
}


def choose(p: Problem, algorithm: str) -> str:
    """The key in `KERNELS` for a value of `algorithm`. "direct" is any kernel but Winograd's."""
    if algorithm == "winograd":
        return algorithm
    if p.upsampling:
        return "depthwise"
    costs = _forward_costs(p, algorithm)
    return min(costs, key=costs.__getitem__)


def folds(p: Problem, algorithm: str) -> bool:
    """Whether the adjoint of `p` is best as a product and a fold, and not a phase at a time."""
    if not folding.serves(p):
        return False
    if prod([len(axis.phases()) for axis in p.axes]) > _MOST_JOBS:
        return True
    return cycles.folding(p) < _by_phases(p, algorithm)


def upsamples(p: Problem, algorithm: str) -> bool:
    """Whether the adjoint of `p` is best with all phases at once, and not a phase at a time."""
    if p.groups == 1 or not _can_upsample(p):
        return False
    return cycles.across_groups(p.upsampled_adjoint()) + cycles.JOB < _by_phases(p, algorithm)


def _can_upsample(p: Problem) -> bool:
    undilated = all(axis.dilation == 1 for axis in p.axes)
    return undilated and p.taps <= _MOST_TAPS and 1 < prod([a.stride for a in p.axes]) <= _MOST_JOBS


def _by_phases(p: Problem, algorithm: str) -> float:
    costs = [_forward_costs(each.trimmed(), algorithm) for each in p.adjoint_phases()]
    return sum([min(each.values()) + cycles.JOB for each in costs])


def _forward_costs(p: Problem, algorithm: str) -> dict[str, float]:
    costs = _costs(KERNELS, p)
    large = costs["direct"] - cycles.packing(p, p.planar) > _WINOGRAD_FROM
    for name, rank in WINOGRAD_RANKS.items():
        if algorithm == "direct" or not (large and _suits_winograd(p, rank)):
            costs.pop(name, None)
    return costs


def _suits_winograd(p: Problem, rank: int) -> bool:
    last = p.axes[-1]
    # A cell spreads rounding errors to both sides, but a causal filter must not feel the future.
    if p.taps == last.window and not (min(last.pad) > 0 and sum(last.pad) < last.extent):
        return False
    planes = prod([axis.extent / axis.window for axis in p.axes[:-rank]])
    return planes * prod([6 * axis.dilation for axis in p.axes[-rank:]]) <= _LARGEST_TILE


def choose_gradient(p: Problem) -> str:
    """The key in `GRADIENT_KERNELS`."""
    costs = _costs(GRADIENT_KERNELS, p)
    return min(costs, key=costs.__getitem__)


def _costs(kernels: dict[str, Kernel], p: Problem) -> dict[str, float]:
    return {name: kernel.cycles(p) for name, kernel in kernels.items() if kernel.serves(p)}
