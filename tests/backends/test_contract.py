"""What every library owes at the edges: special values, exact bits, wide sums, other arrays."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import transom as tr
from tests import cases
from tests.backends.calls import LAST, TUNED, as_function, check, make, name_of

WITHOUT_PRODUCTS = [
    make("patches", (1, 5, 6, 2), 3, **LAST),
    make("fold", (1, 3, 3, 3, 3, 2), 3, stride=2, output_size=(5, 6), **LAST),
    make("max_pool", (1, 9, 8, 2), 3, stride=2, **LAST),
    make("avg_pool", (1, 9, 8, 2), 3, stride=1, **LAST),
    make("adaptive_avg_pool", (1, 9, 8, 2), (4, 3), layout="NHWC"),
    make("adaptive_max_pool", (1, 9, 8, 2), (4, 3), layout="NHWC"),
    *[case for case in TUNED if "conv" not in case.op and "return_indices" not in case.kwargs],
]


def spoil(x):
    x = x.copy()
    places = np.random.default_rng(0).choice(x.size, 12, replace=False)
    x.flat[places] = [np.nan, np.inf, -np.inf] * 4
    return x


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("case", WITHOUT_PRODUCTS, ids=name_of)
def test_nan_and_inf_reach_just_the_outputs_that_read_them(lib, case):
    check(lib, case.map(spoil))


@pytest.mark.parametrize("op", ["max_pool", "adaptive_max_pool"])
def test_the_index_of_a_nan_maximum_points_at_a_nan(lib, op):
    x = np.array([1, np.nan, 9, 5, 7, 6, np.nan, 2, np.nan], "float32")
    case = cases.Case(op, (x, 3), {"layout": "W", "return_indices": True})
    values, indices = lib.run(as_function(case), x)
    assert_array_equal(values, [np.nan, 7, np.nan])
    assert_array_equal(x[indices], values)


@pytest.mark.parametrize("indices", [False, True])
def test_padding_never_wins(lib, indices):
    case = make("max_pool", (1, 4, 5, 2), 3, stride=1, return_indices=indices, **LAST)
    check(lib, case.map(lambda x: np.full_like(x, -np.inf)))
    check(lib, case.map(lambda x: np.full(x.shape, -128, "int8")))


def test_patches_keep_the_bits_of_the_widest_integers(lib):
    dtype = lib.narrowed("int64")
    x = np.iinfo(dtype).max - np.arange(5, dtype=dtype)
    settings = {"layout": "W", "padding": "same", "pad_value": int(np.iinfo(dtype).max) - 9}
    check(lib, cases.Case("patches", (x, 3), settings))


@pytest.mark.parametrize(
    "case",
    [
        make("avg_pool", (1, 60, 60, 1), 60, layout="NHWC"),
        make("adaptive_avg_pool", (1, 60, 60, 1), 1, layout="NHWC"),
        make("conv", (1, 3, 3, 4), [3, 3, 1, 4], layout="NHWC", groups=4, algorithm="direct"),
        make("fold", (1, 9, 9, 1), 9, layout="NWC", output_size=17),
    ],
    ids=name_of,
)
def test_half_precision_sums_in_single(lib, case):
    if "float16" in lib.dtypes:
        # A half that has reached 2048 cannot take in a 1.
        case = case.map(lambda x: np.ones(x.shape, "float16"))
        case.arrays[0][:, 0] = 2048 if case.op != "conv" else 683
    check(lib, case)


def test_numpy_kernels_go_with_any_library(lib):
    case = make("conv", (2, 5, 6, 3), [3, 3, 3, 4], bias=[4], **LAST)
    x, kernel, bias = case.arrays
    kernel = kernel[::-1].astype(">f8")[::-1]
    kernel.flags.writeable = False
    case.check(lib.run(lambda x: tr.conv(x, kernel, bias=bias, **LAST), x))


def test_an_empty_output_is_refused(lib):
    with pytest.raises(ValueError, match="axis W has 2"):
        lib.run(lambda x: tr.max_pool(x, 3, layout="W"), np.ones(2, "float32"))
