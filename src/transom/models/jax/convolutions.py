"""`conv_general_dilated` as one of Transom's three convolutions.

JAX spells all three with that primitive. A transposed convolution has a reversed kernel, and zeros
between the elements of its input. A kernel gradient has its batch and channel axes exchanged, and
takes the gradient for a kernel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from transom.geometry.arrangement import inverse_order
from transom.geometry.axis import Axis
from transom.geometry.padding import reach_of
from transom.models.jax.calls import backend_for, goes_to_kernels
from transom.models.options import Options
from transom.ops.choice import run
from transom.spec.backend import Array
from transom.spec.call import Call, Operation
from transom.spec.operations import CONV, CONV_KERNEL_GRAD, CONV_TRANSPOSE


class _JaxAxis(NamedTuple):
    """One spatial axis as JAX describes it."""

    size: int
    window: int
    stride: int
    pad: tuple[int, int]
    #: The step between the input's elements, once there are zeros between them.
    spread: int
    dilation: int

    @property
    def forward(self) -> Axis:
        size = (self.size - 1) * self.spread + 1
        return Axis("", size, self.window, self.stride, self.dilation, self.pad)


class _Side(NamedTuple):
    """An operand, and which of its axes becomes each canonical one."""

    x: Array
    axes: tuple[int, ...]


def convolve(
    options: Options, x: Array, kernel: Array, *, window_strides: Any, padding: Any,
    lhs_dilation: Any, rhs_dilation: Any, dimension_numbers: Any, feature_group_count: int,
    batch_group_count: int, precision: Any, preferred_element_type: Any, out_sharding: Any = None,
    reversed_axes: tuple[int, ...] = (),
) -> Array:  # fmt: skip
    """`kernel` is still to be reversed along `reversed_axes`."""
    found, dtype = backend_for(options, x, kernel), np.dtype(preferred_element_type or x.dtype)
    if found is None or x.ndim == 2 or (out_sharding is not None and any(out_sharding.spec)):
        return None
    # A precision that is no pair names a way to multiply, which is XLA's to follow.
    if dtype not in (x.dtype, np.dtype(found[1])) or not isinstance(precision, tuple | None):
        return None
    left, right, out = dimension_numbers
    sizes, window = [x.shape[i] for i in left[2:]], [kernel.shape[i] for i in right[2:]]
    pads = [(int(low), int(high)) for low, high in padding]
    steps = [list(map(int, each)) for each in (window_strides, lhs_dilation, rhs_dilation)]
    dimensions = list(map(_JaxAxis, sizes, window, steps[0], pads, *steps[1:]))
    if any(d.forward.output_size < 1 for d in dimensions):
        return None
    exact = precision is not None and lax.Precision.HIGHEST in precision
    readings = _Readings(
        *found, options.winograd and not exact, feature_group_count * batch_group_count
    )
    spread = any(d.spread > 1 for d in dimensions)
    exchanged = feature_group_count == 1 and left[1] < left[0] and right[1] == 0
    gradient = batch_group_count > 1 or exchanged
    if spread and any((d.dilation if gradient else d.stride) > 1 for d in dimensions):
        # Spread and strided at once, which none of the three is, so the zeros are written out.
        gaps = dict(zip(left[2:], [d.spread - 1 for d in dimensions]))
        x = lax.pad(x, np.zeros((), x.dtype), [(0, 0, gaps.get(i, 0)) for i in range(x.ndim)])
        dimensions = [d._replace(size=d.forward.size, spread=1) for d in dimensions]
        spread = False
    backwards = bool(reversed_axes) and all(d.stride == 1 for d in dimensions)
    if not gradient and (spread or backwards):
        kernel = lax.rev(kernel, tuple(sorted({*reversed_axes} ^ {*right[2:]})))
        y = readings.transposed(dimensions, x, kernel, left, right, out)
    else:
        reading: Any = readings.forward
        if gradient:
            reading = readings.gradient_of_transposed if spread else readings.gradient
        y = reading(dimensions, x, lax.rev(kernel, reversed_axes), left, right, out)
    return None if y is None else y.astype(dtype)


class _Readings(NamedTuple):
    """The ways to read the primitive as a call. Each takes JAX's dimension numbers of the input,
    the kernel and the result, and gives `None` if no kernel would take the call.
    """

    b: Any
    dtype: str
    winograd: bool
    groups: int

    def forward(self, dimensions: Any, x: Array, kernel: Array, *numbers: Any) -> Array:
        left, right, out = numbers
        sides = _Side(x, _image(left)), _Side(kernel, _kernel(right))
        counts = x.shape[left[0]], x.shape[left[1]], kernel.shape[right[0]]
        return self._run(CONV, counts, [d.forward for d in dimensions], sides, _image(out))

    def transposed(self, dimensions: Any, x: Array, kernel: Array, *numbers: Any) -> Array:
        left, right, out = numbers
        axes = [
            _fitted(d.forward.output_size, d.window, d.spread, d.dilation, low, d.size)
            for d in dimensions
            for low in [d.forward.extent - 1 - d.pad[0]]
        ]
        counts = x.shape[left[0]], kernel.shape[right[0]], x.shape[left[1]]
        kernel = self._regroup(kernel, right[0], right[1])
        sides = _Side(x, _image(left)), _Side(kernel, _kernel(_exchanged(right)))
        return self._run(CONV_TRANSPOSE, counts, axes, sides, _image(out))

    def gradient(self, dimensions: Any, x: Array, grad: Array, *numbers: Any) -> Array:
        left, right, out = map(_exchanged, numbers)
        axes = [
            _fitted(d.size, d.forward.output_size, d.dilation, d.stride, d.pad[0], d.window)
            for d in dimensions
        ]
        counts = x.shape[left[0]], x.shape[left[1]], grad.shape[right[1]]
        sides = _Side(x, _image(left)), _Side(grad, _image(right))
        return self._run(CONV_KERNEL_GRAD, counts, axes, sides, _kernel(out))

    def gradient_of_transposed(
        self, dimensions: Any, x: Array, grad: Array, *numbers: Any
    ) -> Array:
        """The windows slide over the gradient, and the kernel comes out reversed."""
        left, right, out = map(_exchanged, numbers)
        axes = [
            _fitted(d.window, taps, d.spread, d.stride, (taps - 1) * d.stride - d.pad[0], d.size)
            for d in dimensions
            for taps in [d.forward.output_size]
        ]
        counts = x.shape[left[0]], grad.shape[right[1]], x.shape[left[1]]
        sides = _Side(grad, _image(right)), _Side(x, _image(left))
        y = self._run(CONV_KERNEL_GRAD, counts, axes, sides, _kernel(_exchanged(out)))
        return None if y is None else lax.rev(self._regroup(y, out[1], out[0]), out[2:])

    def _regroup(self, kernel: Array, source: int, target: int) -> Array:
        """Move the groups, which are the outer part of one channel axis, to the other."""
        if self.groups == 1:
            return kernel
        kernel = lax.transpose(kernel, order := _last(kernel.ndim, target, source))
        *window, inner, outer = kernel.shape
        kernel = kernel.reshape(*window, inner, self.groups, -1).swapaxes(-2, -3)
        kernel = kernel.reshape(*window, self.groups * inner, outer // self.groups)
        return lax.transpose(kernel, inverse_order(order))

    def _run(
        self, op: Operation, counts: tuple[int, int, int], axes: Sequence[Axis],
        sides: Sequence[_Side], result: tuple[int, ...],
    ) -> Array:  # fmt: skip
        """`counts` are the batch, the channels and the filters."""
        order = inverse_order(result)
        call = Call(
            op,
            *counts,
            tuple(axes),
            groups=self.groups,
            fast_algorithms=self.winograd,
            memory_order=order,
        )
        if not goes_to_kernels(self.b, call, self.dtype):
            return None
        orders = zip(op.operands.values(), [inverse_order(side.axes) for side in sides])
        arrays = [lax.transpose(*side).astype(self.dtype) for side in sides]
        return lax.transpose(run(self.b.with_orders(tuple(orders)), call, *arrays), order)


def _fitted(size: int, window: int, stride: int, dilation: int, low: int, count: int) -> Axis:
    """The axis with `count` windows, the first of which begins `low` before the input."""
    high = reach_of(count, stride, (window - 1) * dilation + 1) - size - low
    # A rest that is shorter than a stride needs no cropping.
    return Axis("", size, window, stride, dilation, (low, 0 if -stride < high < 0 else high))


def _image(numbers: Sequence[int]) -> tuple[int, ...]:
    return numbers[0], *numbers[2:], numbers[1]


def _kernel(numbers: Sequence[int]) -> tuple[int, ...]:
    return *numbers[2:], numbers[1], numbers[0]


def _exchanged(numbers: Sequence[int]) -> tuple[int, ...]:
    return numbers[1], numbers[0], *numbers[2:]


def _last(rank: int, *axes: int) -> tuple[int, ...]:
    return *[i for i in range(rank) if i not in axes], *axes
