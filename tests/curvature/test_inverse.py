"""`precondition` against a dense solve with the Kronecker product."""

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.backends import libraries
from transom.curvature import (
    Decomposition,
    RunningFactor,
    decompose,
    input_factor,
    output_factor,
    precondition,
)

RNG = np.random.default_rng(0)
X, DELTA = RNG.standard_normal((9, 5, 6, 4)), 3 * RNG.standard_normal((9, 4, 4, 6))
KERNEL, BIAS = RNG.standard_normal((2, 3, 2, 6)), RNG.standard_normal(6)
A = input_factor(X, (2, 3), layout="NHWC", groups=2, bias=True)
G = output_factor(DELTA, layout="NHWC", groups=2)
SETTINGS = {"kernel_layout": "HWIO", "damping": 0.1, "bias_grad": BIAS}


def dense(damping):
    matrix, blocks = np.vstack([KERNEL.reshape(12, 6), BIAS]), []
    for a, g, block in zip(A, G, np.hsplit(matrix, 2)):
        balance, root = np.sqrt(a.diagonal().mean() / g.diagonal().mean()), np.sqrt(damping)
        curvature = np.kron(a + balance * root * np.eye(13), g + root / balance * np.eye(3))
        blocks.append(np.linalg.solve(curvature, block.ravel()).reshape(13, 3))
    return np.hstack(blocks)[:12].reshape(KERNEL.shape), np.hstack(blocks)[12]


def check(results, damping=0.1, atol=1e-12):
    for result, expected in zip(results, dense(damping), strict=True):
        assert_allclose(result, expected, atol=atol)


def test_one_decomposition_serves_any_damping():
    parts = decompose(A), decompose(G)
    for damping in (0, 1e-3, 10):
        check(precondition(KERNEL, *parts, **SETTINGS | {"damping": damping}), damping)


def test_factors_may_be_arrays_or_running_averages():
    running = RunningFactor(0.9)
    running.update(A)
    check(precondition(KERNEL, running, G, **SETTINGS))


@pytest.mark.parametrize(
    ("layout", "order"), [("OIHW", (3, 2, 0, 1)), ("WOIH", (1, 3, 2, 0)), ("*OI", (0, 1, 3, 2))]
)
def test_the_layout_does_not_change_the_direction(layout, order):
    a = input_factor(X, (2, 3), layout="NHWC", kernel_layout=layout, groups=2, bias=True)
    kernel, bias = precondition(
        KERNEL.transpose(order), a, G, **SETTINGS | {"kernel_layout": layout}
    )
    check([kernel.transpose(np.argsort(order)), bias])


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_frameworks(name):
    def step(kernel, a, g, bias, damping):
        settings = SETTINGS | {"bias_grad": bias, "damping": damping}
        return precondition(kernel, decompose(a), g, **settings)

    arrays = [np.asarray(x, "float32") for x in (KERNEL, A, G, BIAS, 0.1)]
    check(libraries.load(name).run(step, *arrays), atol=1e-6)


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_both_triangles_count_where_rounding_has_parted_them(name):
    factor = np.array([[[2, 1.004], [0.996, 2]]], "float32")
    (values,) = libraries.load(name).run(lambda factor: decompose(factor).values, factor)
    assert_allclose([values, decompose(factor).values], [[[1, 3]]] * 2, rtol=1e-6)


def test_the_array_api():
    results = precondition(*map(array_api_strict.asarray, (KERNEL, A, G)), **SETTINGS)
    check(map(np.from_dlpack, results))


def test_a_factor_of_zeros_leaves_the_damping():
    grad = np.ones(3, "float16")
    result = precondition(grad, np.zeros((1, 3, 3)), [[[2.0]]], kernel_layout="W", damping=4)
    assert_allclose(result, grad / 8, strict=True)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"damping": -1}, ValueError, "damping=-1 is out of range"),
        ({"damping": np.nan}, ValueError, "damping=nan"),
        ({"damping": "1"}, TypeError, "damping='1' is not a real number"),
        ({"damping": 0, "input_factor": 0 * A}, ValueError, "input_factor has an eigenvalue of 0"),
        ({"damping": 0, "output_factor": G * [[[1]], [[0]]]}, ValueError, "output_factor has an"),
        ({"bias_grad": None}, ValueError, "pass bias_grad just if"),
        ({"bias_grad": BIAS[:5]}, ValueError, r"bias_grad has shape \(5,\)"),
        ({"kernel_layout": "OIHW"}, ValueError, "kernel_layout='OIHW'"),
        ({"kernel_layout": "WIO"}, ValueError, "does not fit grad"),
        ({"kernel_layout": "NWIO"}, ValueError, "must name one kernel"),
        ({"output_factor": G[0]}, ValueError, r"output_factor has shape \(3, 3\)"),
        ({"output_factor": G[:1]}, ValueError, "don't fit grad"),
        ({"input_factor": A * np.inf}, ValueError, "input_factor .* holds NaN or infinity"),
        ({"input_factor": A + np.tril(A)}, ValueError, "input_factor .* is not symmetric"),
        ({"output_factor": np.triu(G)}, ValueError, "output_factor .* is not symmetric"),
        ({"input_factor": Decomposition(G[0], A)}, ValueError, "don't belong together"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        precondition(KERNEL, **{"input_factor": A, "output_factor": G} | SETTINGS | change)


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_a_lower_triangle_stands_for_its_factor(name):
    lib, lower = libraries.load(name), np.tril(A).astype("float32")
    (values,) = lib.run(lambda factor: decompose(factor).values, lower)
    assert_allclose(values, np.linalg.eigvalsh(A), rtol=1e-4, atol=1e-4)
