"""Valid calls that the generator leaves out, and where a loop's bounds are easiest to get wrong."""

import numpy as np
import pytest

import transom as tr
from tests.cases import PAD_MODES, Case
from tests.libraries import each_library


def values(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype("float32")


def calls(layout, size, inputs=3, outputs=2, pad_mode="constant", **settings):
    """Yield each windowed operation on `size` elements, with a window of 2."""

    def data(length, channels):
        return values(2, channels, length) if layout == "NCW" else values(2, length, channels)

    x, settings = data(size, inputs), {"layout": layout, "stride": 1} | settings
    modal = settings | {"pad_mode": pad_mode}
    patches = Case("patches", (x, 2), modal)
    shape = patches.expected[0].shape
    y = data(shape[layout.index("W")], outputs)
    kernel, bias = values(2, inputs, outputs), values(outputs)
    yield patches
    yield Case("conv", (x, kernel), modal | {"kernel_layout": "WIO", "bias": bias})
    yield Case("conv_kernel_grad", (x, y, 2), modal)
    if size:
        for reduce in ("sum", "mean"):
            yield Case("fold", (values(*shape), 2), modal | {"output_size": size, "reduce": reduce})
    if pad_mode != "constant":
        return
    if size:
        transposed = {"kernel_layout": "WOI", "output_size": size, "bias": values(inputs)}
        yield Case("conv_transpose", (y, kernel), settings | transposed)
    yield Case("max_pool", (x, 2), settings)
    yield Case("max_pool", (x, 2), settings | {"return_indices": True})
    yield Case("avg_pool", (x, 2), settings)
    yield Case("lp_pool", (x, 2), settings)


SETTINGS = [
    {"size": 0, "padding": 2},
    {"size": 4, "inputs": 0},
    {"size": 4, "outputs": 0},
    {"size": 4, "stride": 5000},
    {"size": 4, "dilation": 5000, "padding": "same"},
    {"size": 4, "stride": 1001, "padding": 2000},
    *({"size": 1, "padding": 9, "pad_mode": mode} for mode in PAD_MODES),
    # The crop takes the whole input, and some of the padding at its other end.
    *({"size": 4, "padding": [(-6, 7)], "pad_mode": mode} for mode in PAD_MODES),
    *({"size": 4, "padding": [(7, -6)], "pad_mode": mode} for mode in PAD_MODES),
]


@each_library
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_matches_the_reference(settings, lib):
    for layout in ("NCW", "NWC"):
        for case in calls(layout, **settings):
            lib.check(case)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_indices_of_wide_close_windows(layout):
    x = np.random.default_rng(0).integers(0, 30, (2, 12, 11, 10)).astype("float32")
    kwargs = {"layout": layout, "stride": 1, "padding": [(10, 2), (-1, 11)], "return_indices": True}
    case = Case("max_pool", (x, (9, 10)), kwargs)
    case.check(case.run(tr))


def test_a_very_long_moving_average_does_not_drift():
    y = tr.avg_pool(np.full(202_000, 0.1, "float32"), 200_000, layout="W", stride=1)
    assert y.dtype == "float32"
    np.testing.assert_allclose(y, 0.1, rtol=1e-6)


def test_a_high_power_of_pixels_does_not_overflow():
    y = tr.lp_pool(np.full(2, 200, "uint8"), 2, layout="W", p=20)
    assert y.dtype == "float32"
    np.testing.assert_allclose(y, 200 * 2 ** (1 / 20), rtol=1e-6)


def test_a_huge_stride_that_is_never_taken():
    x = np.arange(20_000.0)[None]
    y = tr.conv_transpose(x, np.ones((1, 1)), layout="HW", stride=(2**48, 1))
    np.testing.assert_array_equal(y, x)
