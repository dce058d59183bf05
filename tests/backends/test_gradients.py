"""Gradients agree with finite differences of the plain-loop reference, and across libraries."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.backends import libraries
from tests.backends.calls import TUNED, as_function, make, name_of

STEP = 1e-6


def differentiable(case, module=tr):
    """Return the call as a function of its floating arrays alone, and those arrays."""
    function = as_function(case, module)
    floats = [array for array in case.arrays if array.dtype.kind == "f"]
    indices = case.arrays[len(floats) :]
    return lambda *arrays: cases.results(function(*arrays, *indices))[0], floats


@cache
def generated(op, seed):
    return problem(cases.generate(op, seed, ranks=(1, 2, 3)))


@cache
def tuned(i):
    return problem(TUNED[i])


def problem(case):
    """Return the call without ties or zeros, a cotangent, and each array's slope along a line."""
    rng = np.random.default_rng(0)

    def smooth(array):
        if array.dtype.kind != "f":
            return array
        magnitudes = rng.permutation(np.linspace(1, 2, array.size)).reshape(array.shape)
        return (magnitudes * rng.choice([-1, 1], array.shape)).astype("float32")

    case = case.map(smooth)
    function, arrays = differentiable(case, reference)
    arrays = [array.astype("float64") for array in arrays]
    cotangent = rng.uniform(-1, 1, case.expected[0].shape).astype("float32")
    slopes = []
    for i, array in enumerate(arrays):
        direction = rng.uniform(-1, 1, array.shape)
        above, below = [
            np.nan_to_num(function(*arrays[:i], array + h * direction, *arrays[i + 1 :]), neginf=0)
            for h in (STEP, -STEP)
        ]
        slopes.append((direction, np.vdot(above - below, cotangent) / (2 * STEP)))
    return case, cotangent, slopes


def check_gradients(lib, case, cotangent, slopes):
    function, arrays = differentiable(case)
    gradients = lib.gradients(function, arrays, cotangent)
    others = libraries.load("torch").gradients(function, arrays, cotangent)
    for array, gradient, other, (direction, slope) in zip(arrays, gradients, others, slopes):
        assert (gradient.shape, gradient.dtype) == (array.shape, array.dtype), case
        scale = 1 + np.linalg.norm(gradient)
        assert_allclose(np.vdot(gradient, direction), slope, atol=1e-5 * scale, err_msg=repr(case))
        assert_allclose(gradient, other, atol=1e-6 * scale, err_msg=repr(case))


@pytest.mark.parametrize("op", cases.OPS)
def test_generated_calls(autodiff, op):
    for seed in range(max(autodiff.samples // 4, 1)):
        check_gradients(autodiff, *generated(op, seed))


@pytest.mark.parametrize("i", range(len(TUNED)), ids=lambda i: name_of(TUNED[i]))
def test_calls_that_are_tuned_for_speed(autodiff, i):
    check_gradients(autodiff, *tuned(i))


@pytest.mark.parametrize(
    "case",
    [
        make("max_pool", (2, 7, 8, 2), 3, layout="NHWC", stride=2, padding="same"),
        make("max_pool", (2, 7, 8, 2), 2, layout="NHWC", dilation=2, padding="causal"),
        make("max_pool", (3, 19, 20, 16), (5, 9), layout="NHWC", stride=1, padding="same"),
        make("max_pool", (1, 4, 5, 4, 2), 2, layout="NDHWC", stride=1),
        make("adaptive_max_pool", (2, 7, 8, 2), 3, layout="NHWC"),
    ],
    ids=name_of,
)
def test_a_tie_gives_its_whole_gradient_to_the_first_element(autodiff, case):
    x = case.arrays[0]
    indices = case.using(return_indices=True).expected[1]
    cotangent = np.random.default_rng(0).integers(1, 9, indices.shape).astype("float32")
    batch, *_, channel = np.indices(indices.shape)
    expected = np.zeros((len(x), x[0, ..., 0].size, x.shape[-1]), "float32")
    np.add.at(expected, (batch, indices, channel), cotangent)
    (gradient,) = autodiff.gradients(as_function(case), [x], cotangent)
    assert_array_equal(gradient, expected.reshape(x.shape))


def test_padding_loses_a_tie_at_minus_infinity(autodiff):
    x = np.full((1, 3, 1), -np.inf, "float32")
    (gradient,) = autodiff.gradients(
        lambda x: tr.max_pool(x, 3, layout="NWC", stride=1, padding=1), [x], np.ones_like(x)
    )
    assert_array_equal(gradient.ravel(), [2, 1, 0])


@pytest.mark.parametrize("p", [0.5, 2])
def test_the_norm_of_zeros_has_a_gradient_of_zero(autodiff, p):
    x = np.zeros(4, "float32")
    (gradient,) = autodiff.gradients(lambda x: tr.lp_pool(x, 2, layout="W", p=p), [x], x[:2] + 1)
    assert_array_equal(gradient, x)


@pytest.mark.parametrize("op", ["avg_pool", "lp_pool", "max_pool"])
def test_a_pooling_whose_ceil_drops_a_window_of_padding(autodiff, op):
    settings = {"stride": (2, 1), "padding": ((0, 0), (0, 2)), "ceil": True}
    settings |= {"p": 2} if op == "lp_pool" else {}
    check_gradients(autodiff, *problem(make(op, (1, 2, 3, 2), (1, 2), layout="NCHW", **settings)))
