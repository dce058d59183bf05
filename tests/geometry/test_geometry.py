"""Shape inference and the public geometry, against counting by hand."""

import itertools

import numpy as np
import pytest

from tests import cases
from transom.geometry import Axis, Bins, Window, output_shape
from transom.geometry.layout import Layout


def shape_of(case, hide=lambda shape: shape):
    x, *args = case.map(np.shape).args
    return output_shape(case.op, hide(x), *args, **case.map(np.shape).kwargs)


@pytest.mark.parametrize("op", cases.OPS)
def test_output_shape_is_that_of_the_reference(op):
    for case in cases.sample(op, 40):
        assert shape_of(case) == case.expected[0].shape, case


@pytest.mark.parametrize("op", [op for op in cases.OPS if "conv" not in op])
def test_unknown_sizes_give_unknown_or_right_ones(op):
    for case in cases.sample(op, 40):
        shape, expected = shape_of(case, lambda x: (None,) * len(x)), case.expected[0].shape
        assert len(shape) == len(expected), case
        assert all(size in (None, right) for size, right in zip(shape, expected)), case


def test_only_what_depends_on_an_unknown_size_is_unknown():
    x, kernel, same = (None, None, 9, 4), (3, 3, 4, 4), {"layout": "NHWC", "padding": "same"}
    assert output_shape("conv", x, kernel, stride=2, **same) == (None, None, 5, 4)
    assert output_shape("conv_transpose", x, kernel, stride=2, **same) == (None, None, 18, 4)
    assert output_shape("conv_kernel_grad", x, x, 3, **same) == kernel
    assert output_shape("adaptive_max_pool", x, 2, layout="NHWC") == (None, 2, 2, 4)
    with pytest.raises(ValueError, match="axis W has 9"):
        output_shape("max_pool", x, 10, layout="NHWC")


def every_axis():
    pads = itertools.product([-2, 0, 3], repeat=2)
    for pad, size, window, stride, dilation in itertools.product(
        pads, [5, 8], [1, 3], [1, 2, 4], [1, 2]
    ):
        axis = Axis("W", size, window, stride, dilation, pad)
        if axis.output_size > 0:
            yield axis


def windows(values, pad, axis):
    padded = [None] * max(pad[0], 0) + values + [None] * max(pad[1], 0)
    padded = padded[max(-pad[0], 0) : len(padded) + min(pad[1], 0)]
    starts = range(0, len(padded) - axis.extent + 1, axis.stride)
    return [padded[i : i + axis.extent : axis.dilation] for i in starts]


def test_needs_gives_exactly_the_windows_asked_for():
    for axis in every_axis():
        values = list(range(axis.size))
        everything = windows(values, axis.pad, axis)
        for first, last in itertools.combinations(range(axis.output_size + 1), 2):
            start, stop, pad = axis.needs(first, last)
            assert windows(values[start:stop], pad, axis) == everything[first:last], axis


def test_taps_inside_counts_the_input_elements():
    for axis in every_axis():
        for i, taps in enumerate(windows(list(range(axis.size)), axis.pad, axis)):
            assert axis.taps_inside(i) == sum(tap is not None for tap in taps), axis


def test_longest_is_the_longest_bin():
    for size, count in itertools.product(range(1, 25), repeat=2):
        bins = Bins("W", size, count)
        assert bins.longest == max(stop - start for start, stop in map(bins.bounds, range(count)))


def test_windows_and_layouts_are_values():
    assert Window.of([3, 3], rank=2, padding="SAME") == Window.of(3, rank=2, padding="same")
    assert Window.of(4, rank=1, stride=3, padding="same_lower").bind([7])[0].pad == (2, 1)
    assert Layout.of("channels_first", 5).split((2, 3, 4, 5, 6)) == ((2,), (4, 5, 6), 3)
