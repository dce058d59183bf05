"""`.transom.rolling` against xarray's own `rolling`."""

import dask
import numpy as np
import pytest
import xarray as xr

import transom.xarray  # noqa: F401
from tests.ops.test_reduce import with_gaps

METHODS = ["sum", "mean", "min", "max", "var", "std", "median", "count"]
SETTINGS = [
    {"time": 5},
    {"time": 4, "center": True, "min_periods": 2},
    {"lon": 9, "min_periods": 1},
    {"dim": {"lon": 2, "time": 3}, "center": {"lon": True}, "min_periods": 3},
    {"time": 2, "lat": 3, "lon": 1, "center": True},
]


@pytest.fixture(autouse=True)
def _plain_xarray():
    """Its accelerators would compile for seconds, and refuse a window longer than the axis."""
    with xr.set_options(use_numbagg=False, use_bottleneck=False):
        yield


def cube(dtype="float32"):
    values = with_gaps(12, 4, 6) * 20
    values = values if dtype.startswith("float") else np.nan_to_num(abs(values))
    coords = {
        "time": np.arange(12).astype("datetime64[D]"),
        "lat": ("lat", np.arange(4.0), {"units": "degrees"}),
        "area": (("lat", "lon"), np.ones((4, 6))),
        "height": 2,
    }
    return xr.DataArray(values.astype(dtype), coords, ("time", "lat", "lon"), "t", {"units": "K"})


def assert_same(ours, theirs):
    xr.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)
    xr.testing.assert_identical(xr.zeros_like(ours), xr.zeros_like(theirs))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_results_are_xarrays(method, dtype):
    array = cube(dtype)
    for settings in SETTINGS:
        ours = getattr(array.transom.rolling(**settings), method)()
        assert_same(ours, getattr(array.rolling(**settings), method)())
        assert ours.dtype == ("float64" if dtype == "uint8" or method == "count" else dtype)


@pytest.mark.parametrize("method", ["mean", "median", "count"])
def test_dask_arrays_stay_lazy(method):
    def refuse(*_, **__):
        raise AssertionError("Building the graph computed something.")

    array, settings = cube(), SETTINGS[3]
    with dask.config.set(scheduler=refuse):
        lazy = getattr(array.chunk(time=2, lon=4).transom.rolling(**settings), method)()
    assert lazy.chunksizes["time"] == (2,) * 6
    assert_same(lazy.compute(), getattr(array.transom.rolling(**settings), method)())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("keep_attrs", [None, False])
def test_a_variable_of_a_dataset_rolls_along_the_dimensions_that_it_has(keep_attrs):
    array = cube("float64")
    variables = {"t": array, "first": array.isel(time=0, drop=True), "site": ("lat", list("abcd"))}
    dataset = xr.Dataset(variables, attrs={"title": "A cube"})
    ours, theirs = [each.rolling(time=2, lon=2) for each in (dataset.transom, dataset)]
    assert_same(ours.std(keep_attrs, ddof=1), theirs.std(keep_attrs, ddof=1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", METHODS[:-1])
@pytest.mark.parametrize("skipna", [None, True, False])
def test_skipna_means_what_it_does_in_xarray(method, skipna):
    array = cube()
    ours, theirs = [each.rolling(time=4, min_periods=2) for each in (array.transom, array)]
    assert_same(getattr(ours, method)(skipna=skipna), getattr(theirs, method)(skipna=skipna))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["var", "std"])
def test_the_spread_of_complex_values_is_real(method):
    array = cube("float64") + 1j * cube("float64") ** 2
    ours, theirs = [getattr(each.rolling(time=3), method)() for each in (array.transom, array)]
    assert_same(ours, theirs)
    assert ours.dtype == theirs.dtype == "float64"


def test_the_option_keep_attrs_holds():
    with xr.set_options(keep_attrs=False):
        assert cube().transom.rolling(time=2).mean().attrs == {}


def test_quantiles_and_xarrays_other_methods():
    array = cube("uint8")
    ours, theirs = [each.rolling(time=4) for each in (array.transom, array)]
    assert_same(ours.quantile(0.3), theirs.reduce(np.quantile, q=0.3))
    xr.testing.assert_identical(ours.construct("window"), theirs.construct("window"))


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"day": 3}, KeyError),
        ({"time": 0}, ValueError),
        ({"time": 2, "min_periods": 0}, ValueError),
    ],
)
def test_errors_are_xarrays(settings, error):
    with pytest.raises(error):
        cube().transom.rolling(**settings)
