"""Layouts with no spatial axis, against the products written out."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.backends import libraries
from transom import curvature

RNG = np.random.default_rng(0)
X, GRAD = [RNG.integers(-4, 5, (6, width)).astype("float32") for width in (4, 2)]
ROWS = np.hstack([X, np.ones((6, 1))])
EACH = ROWS[:, :, None] * GRAD[:, None, :]
EXPECTED = [
    [ROWS.T @ ROWS / 6],
    [GRAD.T @ GRAD / 6],
    [(EACH**2).mean(0)],
    np.linalg.norm(EACH, axis=(1, 2)),
]


def everything(x, grad, layout="NC", window=1, **settings):
    settings |= {"layout": layout, "bias": True}
    return (
        curvature.input_factor(x, window, **settings),
        curvature.output_factor(grad, layout=layout),
        curvature.diagonal_factor(x, grad, window, **settings),
        curvature.per_example_norms(x, grad, window, **settings),
    )


def check(results):
    for result, expected in zip(results, EXPECTED, strict=True):
        assert result.shape == np.shape(expected)
        assert_allclose(result, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("layout", "arrange", "settings"),
    [
        ("NC", np.asarray, {}),
        ("NC", np.ndarray.tolist, {"window": (), "kernel_layout": "OI", "padding": "same"}),
        ("CN", np.transpose, {"kernel_layout": "IO"}),
        ("channels_first", np.asarray, {"kernel_layout": "OI*"}),
        ("...C", lambda x: x.reshape(2, 3, -1), {}),
        ("NC", lambda x: da.from_array(x, (4, 3)), {}),
        ("...C", lambda x: da.from_array(x.reshape(2, 3, -1), 2), {"window": ()}),
    ],
)
def test_layouts(layout, arrange, settings):
    check(everything(arrange(X), arrange(GRAD), layout, **settings))


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_frameworks(name):
    check(libraries.load(name).run(everything, X, GRAD))


def test_groups_and_a_single_example():
    halves = X.reshape(6, 2, 2)
    expected = np.einsum("ngi,ngj->gij", halves, halves) / 6
    assert_allclose(curvature.input_factor(X, 1, layout="NC", groups=2), expected, rtol=1e-6)
    assert_allclose(curvature.output_factor(X[0], layout="C"), [np.outer(X[0], X[0])])


@pytest.mark.parametrize(
    ("grad", "settings", "message"),
    [
        (GRAD, {"window": 3}, "window=3 needs a spatial axis, but layout='NC' leaves x"),
        (GRAD, {"stride": (1, 1)}, r"stride=\(1, 1\) needs a spatial axis"),
        (GRAD, {"padding": 1}, "For a dense layer pass padding=0"),
        (GRAD, {"kernel_layout": "HWIO"}, "does not name the 0 spatial axes"),
        (GRAD[1:], {}, r"grad has shape \(5, 2\) and x has \(6, 4\)"),
    ],
)
def test_refusals(grad, settings, message):
    with pytest.raises(ValueError, match=message):
        everything(X, grad, **settings)
