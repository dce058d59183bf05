"""What `reduce` alone takes on Dask: masked chunks, functions, and padding that is ignored."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import reference
from tests.lazy.chunking import computed
from tests.ops.test_reduce import CROSS, assert_same_masked, ramp, with_gaps

MODES = [("ignore", "wrap"), ("constant", "ignore"), ("reflect", "constant")]


@pytest.mark.parametrize("pad_mode", MODES)
@pytest.mark.parametrize("reduction", ["mean", "median", ramp])
def test_each_axis_keeps_its_mode(pad_mode, reduction):
    x = with_gaps(9, 11)
    settings = {"layout": "HW", "padding": 3, "pad_mode": pad_mode, "pad_value": 2}
    lazy = tr.reduce(da.from_array(x, (2, 4)), CROSS, reduction, skip_nan=True, **settings)
    expected = reference.reduce(x, CROSS, reduction, skip_nan=True, **settings)
    assert_allclose(computed(lazy), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
@pytest.mark.parametrize("reduction", ["max", "std", ramp])
def test_masked_chunks_give_masked_chunks(dtype, reduction):
    x = np.ma.masked_less(np.random.default_rng(0).integers(-5, 9, (9, 11)).astype(dtype), 0)
    settings = {"layout": "HW", "padding": "same", "pad_mode": MODES[0], "min_count": 4}
    lazy = tr.reduce(da.from_array(x, 4), CROSS, reduction, **settings)
    assert np.ma.isMaskedArray(lazy._meta)
    assert_same_masked(lazy.compute(), reference.reduce(x, CROSS, reduction, **settings))
