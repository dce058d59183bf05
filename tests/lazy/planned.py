"""Checks under "array.query-planning", which must be on before Dask's arrays are imported."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

import transom as tr
from tests import cases
from tests.lazy.chunking import some_chunked
from transom import curvature


def main():
    assert da.array_expr_enabled()
    dask.config.set(scheduler="sync")
    for op in cases.OPS:
        for seed in range(8):
            case = cases.generate(op, seed, ranks=(1, 2))
            results = dask.compute(*cases.results(some_chunked(case, seed).run(tr)))
            case.check(results if len(results) > 1 else results[0])

    image = np.arange(64.0).reshape(8, 8)
    store = zarr.array(image)
    assert_allclose(tr.tiled(np.negative, da.from_array(store, 3) + 1, 4, layout="HW"), -image - 1)
    with pytest.raises(ValueError, match="out overlaps x"):
        tr.tiled(np.negative, da.from_array(store, 3) + 1, 4, layout="HW", out=store)

    x = np.random.default_rng(0).normal(size=(2, 3, 12, 2))
    step = tr.prepare(tr.conv, x[0, :, :2], layout="...WC", padding="same", activation="relu")
    settings = {"layout": "...WC", "padding": "same"}
    for call in [
        lambda x: tr.max_pool(step(x + 1, residual=x)[:, 1:], 7, stride=1, **settings).sum(0),
        lambda x: curvature.input_factor(x, 3, approximation="reduce", **settings),
        lambda x: curvature.output_factor(x, layout="...WC"),
        lambda x: curvature.diagonal_factor(x, x, 3, **settings),
        lambda x: curvature.per_example_norms(x, x, 3, **settings),
        lambda x: curvature.per_example_norms(x[0, 0], x[0, 0], 3, **settings),
    ]:
        # The planner replaces a rechunk, and so renames the input of what follows it.
        lazy = call(da.from_array(x, 4).rechunk((1, 2, 2, 1)))
        assert_allclose(pickle.loads(pickle.dumps(lazy)).compute(), call(x), atol=1e-12)
        assert_allclose(lazy.persist().compute(), call(x), atol=1e-12)
