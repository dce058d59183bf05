"""Regions that convert as they are packed and unpacked, against NumPy's own conversions."""

import numpy as np
import pytest

from transom.backends.numpy.bridge import NumpyBridge
from transom.kernels.cpu.compiler.units import Unit
from transom.kernels.cpu.patches.tables import PatchesTable
from transom.kernels.cpu.runtime.launch import Executable, Schedule
from transom.kernels.cpu.runtime.tables import ZERO
from transom.kernels.cpu.support import FLOATS, STORED
from transom.kernels.cpu.tiles.grid import Workspace, as_grid
from transom.kernels.cpu.tiles.regions import converted, lay_out, region
from transom.kernels.cpu.tiles.tables import Span

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def dtype_of(name):
    return pytest.importorskip("ml_dtypes").bfloat16 if name == "bfloat16" else np.dtype(name)


def through_a_tile(x, working, dtype):
    """Pack all of `x` as `working`, and unpack that as `dtype`."""
    out, size, totals = np.empty(x.shape, dtype_of(dtype)), STORED[working], [1, *x.shape]
    spans = [Span(i + 1, n, x.strides[i]) for i, n in enumerate(x.shape)]
    (spans, length), workspace = lay_out(spans, totals, size), Workspace()
    written = [span._replace(stride=stride) for span, stride in zip(spans, out.strides)]
    place = workspace.take(length)
    source = converted(region(spans, 0, place, size), x.dtype.name, working, True)
    target = converted(region(written, 0, place, size), dtype, working, False)
    row = PatchesTable(as_grid(totals, totals), source, target, False)
    job = workspace.job(Unit("patches"), row, 1, 1).on(0, ZERO, 1)
    Executable(Schedule([[job]]), 2).launch(NumpyBridge().team, [x.ctypes.data, out.ctypes.data])
    return out


def views(x):
    """Whole vectors, a ragged end, single elements, several axes, reversals and transposes."""
    cube, wide = x[:420].reshape(4, 5, 21), x[:798].reshape(21, 38)
    return x, x[:-5], x[::-1], x[::-3], x[:3], cube[:, 1:, 2:], wide[:3].T, wide.T, wide[:, ::-1].T


def assert_same(found, expected):
    assert found.dtype == expected.dtype
    if found.dtype.kind in "fV":
        found, expected = found.astype("float64"), expected.astype("float64")
        np.testing.assert_array_equal(
            np.signbit(found[found == 0]), np.signbit(expected[found == 0])
        )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("working", FLOATS)
@pytest.mark.parametrize("dtype", STORED)
def test_packing_converts_as_numpy_does(dtype, working):
    if STORED[dtype] == 2:
        x = np.arange(2**16).astype("uint16").view(dtype_of(dtype))
    else:
        x = np.random.default_rng(0).integers(0, 256, 8000, "uint8")
        x = x > 99 if dtype == "bool" else x.view(dtype)
    for view in views(x):
        assert_same(through_a_tile(view, working, working), view.astype(working))


@pytest.mark.parametrize("working", FLOATS)
@pytest.mark.parametrize("dtype", [name for name in STORED if "float" not in name])
def test_unpacking_rounds_half_to_even_and_saturates(dtype, working):
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    steps = np.arange(-8, 9) / 4
    near = [sign * 2.0**power + steps for power in range(66) for sign in (1, -1)]
    x = np.concatenate([[np.nan, np.inf, -np.inf, 1e38, -1e38], steps, *near]).astype(working)
    for view in views(x):
        clipped = np.nan_to_num(view.astype("float64")).clip(-1e20, 1e20).ravel().tolist()
        expected = np.array([min(max(round(value), low), high) for value in clipped], dtype)
        assert_same(through_a_tile(view, working, dtype), expected.reshape(view.shape))


@pytest.mark.parametrize("working", FLOATS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_unpacking_rounds_to_the_nearest_half_float(dtype, working):
    halves = np.arange(2**15).astype("uint16").view(dtype_of(dtype))
    halves = halves[~np.isnan(halves)]
    exact = halves.astype("float64")
    exact[-1] = 2 * exact[-2] - exact[-3]  # Where the infinity would be if it were finite.
    ties = ((exact[:-1] + exact[1:]) / 2).astype(working)
    even = np.where(np.arange(len(ties)) % 2, halves[1:], halves[:-1])
    special = np.array([np.nan, np.inf], working)
    x = np.concatenate([special, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([special.astype(halves.dtype), halves[:-1], even, halves[1:]])
    for sign in (np.positive, np.negative):
        for view, wanted in zip(views(sign(x)), views(sign(expected))):
            assert_same(through_a_tile(view, working, dtype), wanted)
