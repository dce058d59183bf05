"""The programs of the three convolutions: their jobs in stages, with any retry and packing."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from transom.geometry.axis import Axis
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.conv import choice, folding
from transom.kernels.cpu.conv.direct import direct
from transom.kernels.cpu.conv.kernel_grad import add_parts
from transom.kernels.cpu.conv.problem import Problem, Strides
from transom.kernels.cpu.conv.tables import PackingTable
from transom.kernels.cpu.runtime.launch import Job, Schedule
from transom.kernels.cpu.runtime.tables import FAILED, TEMPORARY, ZERO
from transom.kernels.cpu.support import STORED
from transom.kernels.cpu.tiles.grid import Workspace
from transom.kernels.operand import Operand
from transom.spec.call import Call
from transom.spec.operations import CONV

#: The places in a convolution's list of pointers. The result comes after those that it has.
X, KERNEL, BIAS, RESIDUAL = range(4)


class WeightPacking(NamedTuple):
    """Jobs that take a kernel and a bias, and fill `size` bytes with all their weight blocks."""

    jobs: list[Job]
    size: int

    @property
    def layout(self) -> str:
        """Equal for two packings whose results can stand in for each other."""
        return repr([job.row for job in self.jobs])


def convolution(
    call: Call, operands: Sequence[Any], out: Sequence[int], packed: bool = False
) -> Schedule:
    """For `conv` and `conv_transpose`. `packed` weights have a pointer before the result's."""
    x, kernel, bias, residual = [*operands, None, None][:4]
    result = len(operands) + packed
    rest = ZERO if bias is None else BIAS, ZERO if residual is None else RESIDUAL, result, FAILED
    whole = _problem(call, x, kernel, bias, residual, out, packed)
    if call.op.transposed and choice.folds(whole, _algorithm(call)):
        return _by_folding(call, whole, bias, out, result)
    problems = _phases(call, replace(whole, packed=False))
    given = [replace(p, packed=packed) for p in problems]
    names = [choice.choose(p, _algorithm(call)) for p in given]
    jobs = [choice.KERNELS[name].schedule(p) for name, p in zip(names, given)]
    packing = None
    if packed:
        jobs, packing = _place_blocks(jobs, rest[0])
    stages = [[job.on(X, result - 1 if packed else KERNEL, *rest) for job in jobs]]
    # An inf or a NaN spreads over a whole cell of Winograd's, so a direct kernel starts anew.
    suspects = [p for p, name in zip(problems, names) if name in choice.WINOGRAD_RANKS]
    retry = [_direct_job(p).on(X, KERNEL, *rest) for p in suspects]
    # A stride longer than the window leaves elements that no tap reaches.
    if sum([prod(p.positions) * p.phases for p in problems]) < prod(call.result_shape[1:-1]):
        gaps = _bias_alone(call, whole, bias, residual, out)
        stages.insert(0, [_direct_job(gaps).on(ZERO, ZERO, *rest)])
    return Schedule(stages, retry, packing=packing)


def _by_folding(call: Call, p: Problem, bias: Any, out: Sequence[int], result: int) -> Schedule:
    parts, packing, weights = list(folding.parts(p)), None, KERNEL
    packs = p.packed and len(parts) == 1  # Each of several would have a copy of the weights.
    products = [direct(replace(part.product, packed=packs)) for part in parts]
    if packs:
        (products, packing), weights = _place_blocks(products, ZERO), result - 1
    elif p.packed:
        packing = WeightPacking([], 0)
    stages = []
    for product, part in zip(products, parts):
        stages.append([product.on(X, weights, ZERO, ZERO, TEMPORARY, FAILED)])
        stages.append([part.fold.on(TEMPORARY, result)])
    if bias or p.activation:  # With the sums as the residual.
        rest = ZERO if bias is None else BIAS, result, result, FAILED
        finish = _bias_alone(call, p, bias, Operand(p.dtype, p.itemsize, tuple(out)), out)
        stages.append([_direct_job(finish).on(ZERO, ZERO, *rest)])
    return Schedule(stages, (), max([part.size for part in parts]), packing)


def kernel_gradient(call: Call, operands: Sequence[Any], out: Sequence[int]) -> Schedule:
    (x, grad), dtype = operands, call.working or operands[0].dtype
    size = prod(call.result_shape) * STORED[dtype]
    if call.batch == 0:
        return Schedule([[add_parts(dtype, 0, size).on(ZERO, 2)]])
    p = Problem.of(call, Operand(dtype, STORED[dtype], ()), x.strides, out, grad.strides)
    p = replace(p, x=_stored(p, p.x, x), out=_stored(p, p.out, grad))
    name = choice.choose_gradient(p)
    jobs = choice.GRADIENT_KERNELS[name].schedule(p, size)
    parts = max([job.row.parts for job in jobs], default=1)
    sums = [job.on(*job.slots, TEMPORARY if parts > 1 else 2) for job in jobs]
    if parts > 1:
        stages = [sums, [add_parts(dtype, parts, size).on(TEMPORARY, 2)]]
        return Schedule(stages, temporary=parts * size)
    if name == "tapwise" and len(jobs) < p.taps:  # The other taps meet only zeros.
        return Schedule([[add_parts(dtype, 0, size).on(ZERO, 2)], sums])
    return Schedule([sums])


def describe_convolution(call: Call, x: Operand) -> str:
    """Name the kernels, whose choice does not depend on strides."""
    kernel = x._replace(strides=(0,) * len(call.kernel_shape))
    whole = _problem(call, x, kernel, None, None, x.strides)
    if call.op.transposed and choice.folds(whole, _algorithm(call)):
        return "direct, then fold"
    problems = _phases(call, whole)
    names = " and ".join(sorted({choice.choose(p, _algorithm(call)) for p in problems})) or "direct"
    return f"{names}, by output phase" if call.op.transposed else names


def describe_kernel_gradient(call: Call, x: Operand) -> str:
    problem = Problem.of(call, x, x.strides, [0] * len(call.kernel_shape), x.strides)
    return choice.choose_gradient(problem)


def _algorithm(call: Call) -> str:
    return call.algorithm if call.fast_algorithms else "direct"


def _direct_job(p: Problem) -> Any:
    return choice.KERNELS[choice.choose(p, "direct")].schedule(p)


def _problem(
    call: Call, x: Any, kernel: Any, bias: Any, residual: Any, out: Any, packed: bool = False
) -> Problem:
    """The call's convolution, or the one whose adjoint it is."""
    dtype = call.working or x.dtype

    def problem(result: Operand) -> Problem:
        image, features = (result, x) if call.op.transposed else (x, result)
        working = Operand(dtype, STORED[dtype], ())
        p = Problem.of(call, working, image.strides, kernel.strides, features.strides)
        return replace(p, x=_stored(p, p.x, image), out=_stored(p, p.out, features))

    like, written = None, call.result_dtype or dtype
    if residual:
        like = problem(residual).x if call.op.transposed else problem(residual).out
    p = problem(Operand(written, STORED[written], tuple(out)))
    return replace(_with_epilogue(p, call, bias, like), packed=packed)


def _stored(p: Problem, strides: Strides, array: Operand) -> Strides:
    return strides if array.dtype == p.dtype else strides._replace(stored=array.stored)


def _phases(call: Call, p: Problem) -> list[Problem]:
    """The forward convolutions that make up the call."""
    if call.op.transposed and choice.upsamples(p, _algorithm(call)):
        return [p.upsampled_adjoint()]
    return [each.trimmed() for each in (p.adjoint_phases() if call.op.transposed else [p])]


def _bias_alone(call: Call, p: Problem, bias: Any, residual: Any, out: Sequence[int]) -> Problem:
    """The convolution of a zero with zeros, which fills the result as if no tap reached it."""
    axes = tuple([Axis(axis.name, axis.size, 1) for axis in call.axes])
    shape: Any = {"channels": 1, "filters": call.channels, "groups": 1, "per_example": False}
    zero = Operand(p.dtype, p.itemsize, (0,) * (call.rank + 2))
    return _problem(replace(call, op=CONV, axes=axes, **shape), zero, zero, bias, residual, out)


def _with_epilogue(p: Problem, call: Call, bias: Any, residual: Strides | None) -> Problem:
    activation = call.epilogue.activation if call.epilogue else None
    return replace(
        p,
        has_bias=bias is not None,
        bias_stride=bias.strides[0] if bias else 0,
        residual=residual,
        activation=activation,
    )


def _place_blocks(jobs: Sequence[Any], bias: int) -> tuple[list[Job], WeightPacking]:
    """Give the weight blocks of each job a place in one buffer."""
    buffer, placed, packers = Workspace(0), [], []
    for job in jobs:
        blocks, count = job.row.blocks, job.tasks // job.row.tasks_per_block * job.row.chunks
        place = buffer.take(count * blocks.size)
        placed.append(job._replace(row=job.row._replace(place=place)))
        row, cycles = PackingTable(blocks, place), count * blocks.size / 8
        packers.append(
            Workspace()
            .job(Unit("pack_weights"), row, count, cycles)
            .on(0, ZERO if bias == ZERO else 1, 2)
        )
    return placed, WeightPacking(packers, buffer.size)
