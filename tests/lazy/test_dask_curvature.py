"""Curvature of Dask arrays, against the definitions."""

import dask.array as da
import numpy as np
import pytest

import transom as tr
from tests.curvature import definitions
from tests.lazy.chunking import computed, some_chunked


@pytest.mark.parametrize("op", definitions.OPS)
def test_any_chunking_gives_the_definition(op):
    for seed in range(12):
        dtype, result = [("float32",) * 2, ("uint8", "float32"), ("float64",) * 2][seed % 3]
        case = definitions.generate(op, seed, ranks=(1, 1, 2, 3), dtype=dtype)
        definitions.check(case, computed(some_chunked(case, seed).run(tr.curvature)), result)


@pytest.mark.parametrize("width", [3, 6])
def test_an_empty_batch_has_no_norms(width):
    x = da.ones((0, 6), chunks=(1, width))
    assert computed(tr.curvature.per_example_norms(x, x, 1, layout="NW", bias=True)).shape == (0,)


@pytest.mark.parametrize("width", [1, 2])
def test_a_norm_that_fits_does_not_overflow(width):
    x = da.from_array(np.array([[1e30, 4e30], [1, 4]], "float32"), (2, width))
    norms = tr.curvature.per_example_norms(x, np.ones((2, 2), "float32"), 1, layout="NW")
    np.testing.assert_allclose(computed(norms), [5e30, 5], rtol=1e-6)


@pytest.mark.parametrize(
    "x, settings, error, message",
    [
        (np.ones((0, 6)), {}, ValueError, "an empty batch"),
        (np.ones((2, 6), complex), {}, TypeError, "real numbers"),
        (np.ones((2, 6)), {"approximation": "exact"}, ValueError, "approximation='exact'"),
        (np.ones((2, 6)), {"bias": "yes"}, TypeError, "bias='yes'"),
    ],
)
def test_refusals_come_while_the_graph_is_built(x, settings, error, message):
    with pytest.raises(error, match=message):
        tr.curvature.input_factor(da.from_array(x, 3), 2, layout="NW", **settings)


def test_a_lazy_factor_is_computed_once_to_be_averaged_or_inverted():
    factor, reads = np.array([[[3.0, 0], [0, 1]]]), []
    lazy = da.from_array(factor).map_blocks(lambda a: reads.append(a) or a, meta=factor[:0])
    running = tr.curvature.RunningFactor(0.5)
    running.update(lazy)
    assert running.state_dict()["value"].tolist() == factor.tolist()
    assert len(reads) == 1

    grad = np.full((2, 1), 12.0)
    step = tr.curvature.precondition(grad, lazy, [[[2.0]]], kernel_layout="IO", damping=1)
    np.testing.assert_allclose(step, [[1], [2]])
    assert len(reads) == 2
