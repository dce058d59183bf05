"""Convolution by FFT in blocks that fit the cache, each of which is read with its halo.

NumPy's FFT releases the interpreter lock, so Python's threads share out the blocks.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from math import log2, prod
from typing import NamedTuple

import numpy as np

from transom.backends.numpy.bridge import named_dtype
from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.kernels import threads
from transom.kernels.cpu.target import target
from transom.lowering import epilogue, fft
from transom.spec.backend import Array, Backend, Runner
from transom.spec.call import Call
from transom.spec.engines import AUTO
from transom.spec.implementation import Cost, Implementation
from transom.spec.operations import CONV

#: The elements of one task, and its fewest lines, since NumPy transforms so many at once.
_TASK, _LINES = 1 << 18, 4
#: Fewer taps than this are never worth an FFT, and nor are spectra of more weights than that.
_LEAST_TAPS, _MOST_WEIGHTS = 128, 1 << 22
#: Measured cycles: for an element in each of a transform's `log2(n)` stages, for a product of two
#: spectra's elements, and for the Python of a call.
_STAGE, _PRODUCT, _CALL = 0.9, 3, 600_000


class _Task(NamedTuple):
    examples: slice
    groups: slice
    #: For each block, its windows on each axis.
    blocks: Sequence[tuple[slice, ...]]


def _gains(engine: str, call: Call, dtype: str) -> bool:
    """Whether this takes fewer cycles than the kernels would, by a margin."""
    taps = prod(call.window)
    if engine != AUTO or not call.fast_algorithms or taps < _LEAST_TAPS:
        return False
    if fft.unsupported(engine, call, dtype):
        return False
    sizes, pairs = _block_sizes(call.axes), call.channels // call.groups * call.filters
    blocks = call.batch * prod(map(_block_count, call.axes, sizes))
    weights = pairs * (call.batch if call.per_example else 1)
    if weights * prod(sizes) > _MOST_WEIGHTS:
        return False
    transforms = blocks * (call.channels + call.filters) + weights
    cycles = prod(sizes) * (transforms * _STAGE * log2(prod(sizes)) + blocks * pairs * _PRODUCT)
    # Complex samples take twice as long in both ways. Double precision costs the kernels more.
    lanes = target().vector / (6 if dtype in ("float64", "complex128") else 4)
    return 1.2 * cycles + _CALL < call.batch * prod(call.positions) * taps * pairs / lanes


def _block_sizes(axes: Sequence[Axis]) -> list[int]:
    """The lengths, halos included, that transform the image at the least cost."""
    extents = [axis.extent for axis in axes if axis.window > 1]
    room, rank = _TASK // (_LINES if len(extents) == 1 else 1), max(len(extents), 1)
    ratio, least = max((room / prod(extents)) ** (1 / rank), 3), 8192 ** (1 / rank)

    def best(axis: Axis) -> int:
        def cost(size: int) -> float:
            return _block_count(axis, size) * (size * (log2(size) + 4) + 4 * least)

        return min(fft.fast_sizes(axis.extent, int(ratio * axis.extent)), key=cost)

    sizes = [best(axis) if axis.window > 1 else 1 for axis in axes]
    for i, axis in reversed([*enumerate(axes)]):  # The others only fill up a task.
        if axis.window == 1:
            sizes[i] = min(axis.reach, max(_TASK // prod(sizes), 1))
    return sizes


def _windows(axis: Axis, size: int) -> int:
    """The windows that fit in a block of `size` elements."""
    return min((size - axis.extent) // axis.stride + 1, axis.output_size)


def _block_count(axis: Axis, size: int) -> int:
    return -(-axis.output_size // _windows(axis, size))


def _block_axis(axis: Axis, windows: int) -> Axis:
    """The axis of a block that holds just so many windows, with its padding."""
    size = (windows - 1) * axis.stride + axis.extent
    return replace(axis, size=size, pad=(0, 0), pad_mode="constant")


def _convolve(
    run: Runner, b: Backend, call: Call, x: Array, kernel: Array, bias: Array = None,
    *residual: Array,
) -> Array:  # fmt: skip
    dtype, sizes = call.working or b.dtype(x), _block_sizes(call.axes)
    spectra = prod(call.kernel_shape) // prod(call.window)
    b.check_fits((spectra, *sizes), dtype, "The kernel's spectrum")
    axes = [_block_axis(axis, _windows(axis, size)) for axis, size in zip(call.axes, sizes)]
    transform = fft.Transform(b, axes, sizes, dtype)
    order, written = call.result_order, call.result_dtype or dtype
    out = np.empty([call.result_shape[i] for i in order], named_dtype(written))
    out = out.transpose(inverse_order(order))
    images, results, *added = [fft.image_planes(b, a, call.groups) for a in (x, out, *residual)]
    if bias is not None:
        bias = b.cast(bias, dtype).reshape(call.groups, -1, *[1] * call.rank)
    with np.errstate(all="ignore"):
        weights = transform.weights(call, kernel := b.cast(kernel, dtype))

    @np.errstate(all="ignore")
    def compute(task: _Task) -> None:
        image, kernels = images[task[:2]], task.examples if call.per_example else slice(None)
        planes = np.empty((len(task.blocks), *image.shape[:3], *sizes), dtype)
        for plane, block in zip(planes, task.blocks):
            _read(image, call.axes, block, plane)
        found = transform.correlate(planes, [each[kernels, task.groups] for each in weights])
        for plane, block, y in zip(planes, task.blocks, found):
            if not np.isfinite(y).all():  # A NaN, an inf or an overflow has spread over the block.
                y = _directly(run, b, call, axes, task, plane, kernel[kernels])
            y = y[(..., *[slice(each.stop - each.start) for each in block])]
            y = y if bias is None else y + bias[task.groups]
            part = (*task[:2], slice(None), *block)
            results[part] = epilogue.finish(b, call, y, *[each[part] for each in added])

    tasks = _tasks(call, axes, prod(sizes))
    if (count := min(threads.allowed(), len(tasks))) == 1:
        list(map(compute, tasks))
    else:
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(threads.single_threaded()(compute), tasks))
    return out


def _tasks(call: Call, axes: Sequence[Axis], size: int) -> list[_Task]:
    room = max(_TASK // (size * max(call.channels, call.filters) // call.groups), 1)
    groups = min(room, call.groups)
    examples = min(room // groups, call.batch)
    cuts = [_cut(axis.output_size, own.output_size) for axis, own in zip(call.axes, axes)]
    blocks = [*itertools.product(*cuts)]
    parts = _cut(call.batch, examples), _cut(call.groups, groups)
    return [
        _Task(*part, blocks[some])
        for part in itertools.product(*parts)
        for some in _cut(len(blocks), room // (groups * examples))
    ]


def _cut(total: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def _read(image: Array, axes: Sequence[Axis], block: Sequence[slice], plane: Array) -> None:
    """Fill a plane with the padded elements that a block's windows read, and else with zeros."""
    pieces, unread = [], []
    for i, (axis, windows) in enumerate(zip(axes, block), -len(axes)):
        runs, (low, _) = axis.reads(windows.start, windows.stop)
        edges = [*itertools.accumulate([run.length for run in runs], initial=low)]
        places = map(slice, edges, edges[1:])
        pieces.append([(place, run.as_slice) for place, run in zip(places, runs) if run.length])
        read = fft.is_read(_block_axis(axis, windows.stop - windows.start))
        gaps = [] if read is None else [np.flatnonzero(~read)]
        unread += [(i, where) for where in (slice(low), slice(edges[-1], None), *gaps)]
    for each in itertools.product(*pieces):
        targets, sources = zip(*each)
        plane[(..., *targets)] = image[(..., *sources)]
    for i, where in unread:
        plane.swapaxes(i, -1)[..., where] = 0


def _directly(
    run: Runner, b: Backend, call: Call, axes: Sequence[Axis], task: _Task, plane: Array,
    kernel: Array,
) -> Array:  # fmt: skip
    """The planes of a block's result, as sums of products."""
    (examples, groups, depth), width = plane.shape[:3], call.filters // call.groups
    x = plane[(..., *[slice(axis.size) for axis in axes])]
    x = np.moveaxis(x.reshape(examples, groups * depth, *x.shape[3:]), 1, -1)
    own = Call(
        CONV, examples, groups * depth, groups * width, tuple(axes), groups=groups,
        per_example=call.per_example, fast_algorithms=False,
        memory_order=(0, call.rank + 1, *range(1, call.rank + 1)),
    )  # fmt: skip
    filters = slice(task.groups.start * width, task.groups.stop * width)
    return fft.image_planes(b, run(b, own, x, kernel[..., filters]), groups)


IMPLEMENTATION = Implementation(
    CONV, "overlap-save", _convolve, fft.unsupported, Cost.TUNED, _gains, ("fft",), delegates=True,
    converts=True, fuses=True,
    describe=lambda b, call, dtype: "NumPy's FFT, on overlapping blocks",
)  # fmt: skip
