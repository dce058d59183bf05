"""NaN, infinities, ties and windows that hold no input."""

import numpy as np
import pytest

import transom as tr
from tests import cases
from tests.cases import OPS, Case
from tests.libraries import NUMPY, STRICT, each_library

CONVOLUTIONS = ("conv", "conv_transpose", "conv_kernel_grad")

# The arithmetic on inf is the point here, so NumPy's warnings about it are expected.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def spoiled(case, values):
    """Return the call with about a tenth of `x` replaced by some of `values`."""
    x, rng = case.args[0].copy(), np.random.default_rng(0)
    count = x.size // 10 + 1
    x.flat[rng.integers(0, x.size, count)] = rng.choice(values, count)
    return Case(case.op, (x, *case.args[1:]), case.kwargs)


@pytest.mark.parametrize("values", [[np.nan], [np.inf, -np.inf]], ids=["nan", "inf"])
@pytest.mark.parametrize(
    ("op", "lib"),
    [pytest.param(op, NUMPY, id=f"{op}-numpy") for op in OPS]
    + [pytest.param(op, STRICT, id=f"{op}-strict") for op in OPS if op not in CONVOLUTIONS],
)
def test_a_value_reaches_only_the_outputs_that_read_it(op, lib, values):
    for case in cases.sample(op, 60 if lib is NUMPY else 20):
        if "return_indices" in case.kwargs and np.isnan(values[0]):
            case = case.using(return_indices=False)
        lib.check(spoiled(case, values))


@each_library
@pytest.mark.parametrize("op", [tr.max_pool, tr.adaptive_max_pool])
def test_the_index_of_a_nan_maximum_is_that_of_a_nan(op, lib):
    x = np.random.default_rng(0).standard_normal((2, 19, 9, 9), "float32")
    x[x < -1.3], x[x > 1.8] = np.nan, np.inf
    y, indices = map(lib.to_numpy, op(lib.asarray(x), 3, layout="NCHW", return_indices=True))
    np.testing.assert_array_equal(y, x.reshape(2, 19, 3, 3, 3, 3).max(axis=(3, 5)))
    picked = np.take_along_axis(x.reshape(2, 19, -1), indices.reshape(2, 19, -1), axis=2)
    np.testing.assert_array_equal(picked.reshape(y.shape), y)
    rows, columns = np.divmod(indices, 9)
    assert (rows // 3 == np.arange(3)[:, None]).all()
    assert (columns // 3 == np.arange(3)).all()


@each_library
@pytest.mark.parametrize("op", ["max_pool", "adaptive_max_pool"])
@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 1), ("float64", -np.inf), ("int8", -128), ("bool", False)]
)
def test_a_tie_goes_to_the_first_element_and_never_to_padding(op, lib, dtype, value):
    for case in cases.sample(op, 15):
        lib.check(case.using(return_indices=True).map(lambda x: np.full(x.shape, value, dtype)))


@each_library
def test_first_means_row_major(lib):
    x = lib.asarray(np.array([[0.0, 7.0], [7.0, 0.0]]))
    _, index = tr.max_pool(x, 2, layout="HW", return_indices=True)
    assert lib.to_numpy(index).tolist() == [[1]]


@each_library
@pytest.mark.parametrize(("dtype", "lowest"), [("float32", -np.inf), ("int8", -128), ("uint8", 0)])
def test_a_window_with_no_input_element(lib, dtype, lowest):
    x = lib.asarray(np.array([4, 6], dtype))
    kwargs = {"layout": "W", "padding": [(2, 2)]}
    y, indices = tr.max_pool(x, 2, return_indices=True, **kwargs)
    assert lib.to_numpy(y).tolist() == [lowest, 6, lowest]
    assert lib.to_numpy(indices).tolist() == [-1, 1, -1]
    assert lib.to_numpy(tr.max_pool(x, 2, **kwargs)).tolist() == [lowest, 6, lowest]
    assert lib.to_numpy(tr.avg_pool(x, 2, **kwargs)).tolist() == [0, 5, 0]
    assert lib.to_numpy(tr.lp_pool(x, 2, p=1, **kwargs)).tolist() == [0, 10, 0]
    assert lib.to_numpy(tr.lp_pool(x, 2, p=np.inf, **kwargs)).tolist() == [0, 6, 0]


@each_library
def test_the_last_duplicate_wins_in_max_unpool(lib):
    x, indices = lib.asarray(np.array([9.0, 5.0, -2.0])), lib.asarray(np.array([1, 3, 1]))
    y = tr.max_unpool(x, indices, layout="W", output_size=4)
    assert lib.to_numpy(y).tolist() == [0, -2, 0, 5]


@each_library
@pytest.mark.parametrize("window", [3, 40])
def test_a_huge_value_leaves_no_trace_in_later_means(lib, window):
    x = np.ones(200, "float32")
    x[5] = 1e30  # A running sum would lose the ones beside it for good.
    y = lib.to_numpy(tr.avg_pool(lib.asarray(x), window, layout="W", stride=1))
    np.testing.assert_allclose(y[6:], 1, rtol=1e-6)
