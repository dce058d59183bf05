"""The FFT and the setting `dtype` of convolutions, on every library."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import cases
from tests.backends.calls import LAST, as_function, check, make
from tests.backends.test_gradients import check_gradients, problem
from tests.cases import Case

FFT = make("conv", (2, 9, 8, 4), [3, 4, 2, 6], groups=2, stride=(4, 1), algorithm="fft", **LAST)


def test_the_fft(lib):
    for case in [FFT, *cases.sample("conv", max(lib.samples // 10, 1), ranks=(1, 2, 3))]:
        check(lib, case.using(algorithm="fft"), atol=2e-4)


def test_the_fft_keeps_non_finite_data_in_its_windows(lib):
    x = np.ones(40, "float32")
    x[[5, 20, 30, 31]] = np.nan, np.inf, np.inf, -np.inf
    kernel = np.array([1, -2, 3], "float32")
    check(lib, Case("conv", (x, kernel), {"layout": "W", "algorithm": "fft"}), atol=1e-5)


def test_the_gradient_of_the_fft(autodiff):
    check_gradients(autodiff, *problem(FFT))


def test_a_nan_leaves_the_other_gradients_of_the_fft_finite(autodiff):
    x, kernel = np.array([1, 2, 3, np.nan], "float32"), np.array([5, 7], "float32")
    function = as_function(Case("conv", (x, kernel), {"layout": "W", "algorithm": "fft"}))
    by_x, by_kernel = autodiff.gradients(function, [x, kernel], np.array([1, 1, 0], "float32"))
    assert_allclose([*by_x, *by_kernel], [5, 12, 7, 0, 3, 5], atol=1e-5)


@pytest.mark.parametrize("op", ["conv", "conv_separable"])
def test_a_result_is_rounded_and_saturates(lib, op):
    x = np.array([[1, 2, 3, 200, 255, 0, 9]], "uint8")
    taps = np.array([0.5, 1, -0.5], "float32")
    settings = {"layout": "NW", "padding": 1, "dtype": "uint8"}
    check(lib, Case(op, (x, taps if op == "conv" else [taps]), settings))


def test_only_the_taps_of_a_tensor_s_filter_need_a_gradient():
    import torch

    x, taps = torch.arange(12.0).reshape(3, 4), torch.ones(2, requires_grad=True)
    tr.conv_separable(x, [taps, np.ones(4)], layout="HW").sum().backward()
    assert taps.grad.tolist() == [x[:2].sum(), x[1:].sum()]


def test_a_dtype_outranks_autocast():
    import torch

    x = torch.tensor([256.0, 1])
    with torch.autocast("cpu", torch.bfloat16):
        y = tr.conv(x, torch.ones(2), layout="W", dtype=torch.float32)
    assert y.dtype == torch.float32 and y.item() == 257
