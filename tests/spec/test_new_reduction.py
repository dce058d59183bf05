"""Adding a reduction takes its definition and an implementation. Until then it is refused."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import transom as tr
from tests import reference
from tests.backends import libraries
from transom.geometry import shapes
from transom.lowering import catalog, pooling
from transom.ops import wrappers
from transom.ops.executable import apply
from transom.spec import operations
from transom.spec.implementation import Cost, Implementation, anything
from transom.spec.reductions import Reduction

X = np.random.default_rng(0).integers(-9, 10, (2, 9, 8, 3)).astype("float32")
SETTINGS = {"layout": "NHWC", "stride": 2, "padding": 1}
EXPECTED = -reference.max_pool(-X, 3, **SETTINGS)
each_framework = pytest.mark.parametrize(
    "name", [*libraries.DIFFERENTIABLE, *libraries.FORWARD_ONLY]
)


@pytest.fixture
def min_pool():
    """The definition, and the public function."""
    op = operations.define(operations.pooling("min_pool", Reduction("min", selects=True)))

    @wrappers.wrappable
    def min_pool(x, window, *, layout, stride=None, dilation=1, padding="valid"):
        return apply(op, (x,), (window, layout, stride, dilation, padding))

    yield min_pool
    for table in (operations.OPERATIONS, shapes._RULES, wrappers.FUNCTIONS):
        del table["min_pool"]


@pytest.fixture
def lowered(min_pool, monkeypatch):
    """The one implementation."""

    def lowering(b, call, x):
        return -pooling.max_pool(b, call, -x)

    op = operations.OPERATIONS["min_pool"]
    implementation = Implementation(op, "negated", lowering, anything, Cost.GENERAL)
    monkeypatch.setitem(catalog.EVERYWHERE, "min_pool", (implementation,))
    return min_pool


@pytest.mark.parametrize("engine", ["auto", "native", "kernels"])
def test_without_an_implementation_numpy_refuses(min_pool, engine):
    with tr.engine(engine), pytest.raises(NotImplementedError, match="min_pool has no impl"):
        min_pool(X, 3, **SETTINGS)


@each_framework
def test_without_an_implementation_no_framework_guesses(min_pool, name):
    with pytest.raises(NotImplementedError, match="min_pool has no implementation for float32"):
        libraries.load(name).run(lambda x: min_pool(x, 3, **SETTINGS), X)


@each_framework
def test_one_lowering_serves_every_framework(lowered, name):
    (y,) = libraries.load(name).run(lambda x: lowered(x, 3, **SETTINGS), X)
    assert_array_equal(y, EXPECTED)


def test_and_everything_else_reads_the_definition(lowered):
    assert_array_equal(lowered(X, 3, **SETTINGS), EXPECTED)
    assert lowered(X.astype("int8"), 3, **SETTINGS).dtype == np.int8
    assert_array_equal(lowered(da.from_array(X, 4), 3, **SETTINGS).compute(), EXPECTED)
    assert_array_equal(tr.prepare(lowered, 3, **SETTINGS)(X), EXPECTED)
    assert tr.geometry.output_shape("min_pool", X.shape, 3, **SETTINGS) == EXPECTED.shape
    found = tr.explain("min_pool", X.shape, 3, **SETTINGS)
    assert found.operation_kind == "comparisons" and "negated lowering" in found.algorithm
