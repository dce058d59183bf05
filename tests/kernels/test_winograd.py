"""What Winograd's algorithm may and may not take from the neighbours of a window."""

from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import transom as tr
from transom.kernels.cpu.conv import choice
from transom.spec.cache import recall

#: The bound of docs/guarantees.md, and how many steps around a window it looks.
BOUND, NEARBY = {"float32": 1e-5, "float64": 2e-14}, 5
#: Windows with their strides, and then with dilations too.
WINDOWS = [(2, 1), (3, 1), (4, 1), (5, 1), (7, 1), (3, 2), (5, 2), (7, 2), (10, 2), (4, 3)]
WINDOWS = [*[(*each, 1) for each in WINDOWS], (3, 1, 2), (2, 1, 3), (6, 1, 2)]


@pytest.fixture(params=choice.WINOGRAD_RANKS)
def always_winograd(request, monkeypatch):
    usual, taken = choice.choose, []

    def choose(problem, algorithm):
        if algorithm == "direct" or not choice.KERNELS[request.param].serves(problem):
            return usual(problem, algorithm)
        taken.append(problem)
        return request.param

    monkeypatch.setattr(choice, "choose", choose)
    recall.cache_clear()
    yield
    recall.cache_clear()
    assert taken


def check_unread(operation, x, kernel, **settings):
    """Elements that leave no mark on an exact count must leave none on the result."""
    ones, unread = np.ones((*kernel.shape[:2], 1, 1), int), np.zeros(x.shape[:2], bool)
    for axis in (0, 1):
        for i in range(x.shape[axis]):
            line = np.zeros((*x.shape[:2], 1), int)
            line.swapaxes(0, axis)[i] = 1
            counts = operation(line, ones, layout="HWC", **settings)
            unread.swapaxes(0, axis)[i] |= not counts.any()
    assert unread.any()
    expected = operation(x, kernel, layout="HWC", **settings)
    for value in (1e20, -9999, np.nan):
        marked = np.where(unread[..., None], np.float32(value), x)
        assert np.array_equal(operation(marked, kernel, layout="HWC", **settings), expected)


@pytest.mark.usefixtures("always_winograd")
@pytest.mark.parametrize(
    ("window", "settings"),
    [
        (5, {"stride": 2}),
        (7, {"stride": 3, "padding": [(2, 0), (1, 0)]}),
        (3, {"padding": [(1, -2), (-1, -1)]}),
        (7, {"padding": [(3, -1), (-1, -2)]}),
        (3, {"dilation": (2, 3), "padding": [(1, -2), (-1, -1)]}),
        *[
            (5, {"stride": 2, "padding": [(2, 0), (-2, -1)], "pad_mode": mode})
            for mode in ("reflect", "symmetric", "edge", "wrap")
        ],
        (3, {"padding": [(-3, 1), (0, -2)], "pad_mode": "wrap"}),
    ],
    ids=str,
)
def test_elements_that_no_window_reads_have_no_influence(window, settings):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((22, 20, 8), "float32")
    check_unread(tr.conv, x, rng.standard_normal((window, window, 8, 8), "float32"), **settings)


@pytest.mark.usefixtures("always_winograd")
@pytest.mark.parametrize(("window", "stride", "padding"), [(3, 1, 4), (4, 2, 6)])
def test_nor_have_those_that_a_transposed_convolution_crops(window, stride, padding):
    rng = np.random.default_rng(0)
    x, kernel = [rng.standard_normal(s, "float32") for s in [(15, 13, 8), (window, window, 8, 8)]]
    check_unread(tr.conv_transpose, x, kernel, stride=stride, padding=padding)


@pytest.mark.usefixtures("always_winograd")
@pytest.mark.parametrize("dtype", BOUND)
@pytest.mark.parametrize(("window", "stride", "dilation"), WINDOWS)
def test_the_error_bound_holds_beside_no_data_values(window, stride, dilation, dtype):
    rng, size = np.random.default_rng(window), 40 * stride
    for channels, marked in [(1, 0.002), (1, 0.3), (3, 0.02), (40, 0.002), (250, 0.3)]:
        x = rng.random((size, size, channels)).astype(dtype)
        x[rng.random((size, size)) < marked] = -9999
        x[: size // 4] = -9999
        x[: size // 8] *= rng.choice([-1, 1], (size // 8, size, 1))
        # Filters of both signs, of one sign, and of a single tap, which gets the least allowance.
        kernel = rng.standard_normal((window, window, channels, 32)).astype(dtype)
        kernel[..., :8] = np.abs(kernel[..., :8])
        kernel[..., 8:] *= np.eye(window**2)[np.arange(24) * 7 % window**2].T.reshape(
            window, window, 1, 24
        )
        extent = (window - 1) * dilation + 1
        windows = sliding_window_view(x.astype("f8"), (extent, extent), (0, 1))
        windows = windows[::stride, ::stride, :, ::dilation, ::dilation]
        exact = np.tensordot(windows, kernel.astype("f8"), [(3, 4, 2), (0, 1, 2)])
        error = np.abs(tr.conv(x, kernel, layout="HWC", stride=stride, dilation=dilation) - exact)
        margin = NEARBY * stride * dilation
        around = sliding_window_view(np.pad(np.abs(x).max(-1), margin), (extent + 2 * margin,) * 2)
        nearby = around[::stride, ::stride].max((2, 3))
        allowed = nearby[..., None] * np.abs(kernel).sum((0, 1, 2))
        assert (error <= BOUND[dtype] * allowed).all()


@pytest.mark.parametrize(("padding", "delay"), [("causal", 0), ("valid", 8), (8, 0)])
def test_a_causal_filter_of_a_signal_feels_nothing_of_the_future(padding, delay):
    rng = np.random.default_rng(0)
    x, kernel = [rng.standard_normal(s, "float32") for s in [(2000, 128), (9, 128, 128)]]
    same = partial(tr.conv, x, kernel, layout="WC", padding="same")
    assert not np.array_equal(same(), same(algorithm="direct"))  # It is large enough for Winograd.
    y = tr.conv(x, kernel, layout="WC", padding=padding)
    x[1002:] = 1e6
    changed = tr.conv(x, kernel, layout="WC", padding=padding)
    assert np.array_equal(changed[: 1002 - delay], y[: 1002 - delay])
