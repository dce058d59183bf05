"""The curvature functions inside each framework: eager, compiled and differentiated."""

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose

from tests.backends import libraries
from tests.cases import Case
from tests.curvature import definitions
from tests.curvature.definitions import OPS, check, generate
from transom import curvature

RNG = np.random.default_rng(0)
X, GRAD = [RNG.integers(-4, 5, shape).astype("float32") for shape in [(3, 7, 6, 4), (3, 4, 6, 2)]]
LAYER = {"layout": "NHWC", "stride": (2, 1), "padding": "same", "groups": 2, "bias": True}
CALLS = [
    Case("input_factor", (X, (1, 2)), LAYER | {"pad_mode": "reflect"}),
    Case("input_factor", (X, (3, 2)), LAYER | {"approximation": "reduce"}),
    Case("output_factor", (GRAD,), {"layout": "NHWC"}),
    Case("diagonal_factor", (X, GRAD, (1, 2)), LAYER),
    Case("per_example_norms", (X, GRAD, (1, 2)), LAYER),
]


@pytest.fixture(params=["torch", "torch_device", "jax", "tensorflow"])
def lib(request):
    return libraries.load(request.param)


def of_arrays(case, module=curvature):
    """Return the call as a function of its arrays."""
    rest = case.args[len(case.arrays) :]
    return lambda *arrays: getattr(module, case.op)(*arrays, *rest, **case.kwargs)


@pytest.mark.parametrize("op", OPS)
def test_generated_calls(lib, op, force):
    for seed in range(max(lib.samples // 10, 2)):
        force(seed % 2 == 0)
        case = generate(op, 500 + seed, ranks=(1, 2, 2, 3) if lib.samples >= 50 else (1, 2))
        check(case, *lib.run(of_arrays(case), *case.arrays))


@pytest.mark.parametrize("case", CALLS, ids=lambda case: case.op)
@pytest.mark.parametrize("lags", [False, True])
def test_torch_in_small_pieces(case, lags, force):
    force(lags, elements=90, positions=7, overhead=0)
    check(case, case.run(curvature, torch.from_numpy).numpy())


@pytest.mark.parametrize("limits", [{}, {"elements": 200, "positions": 9, "overhead": 0}])
def test_lags_as_matrix_products(limits, force):
    force(True, matmul_depth=1, matmul_width=100, **limits)
    for seed in range(12):
        case = generate("input_factor", 700 + seed, ranks=(2,) if limits else (2, 3))
        case = case.using(approximation="expand")
        check(case, case.run(curvature, torch.from_numpy).numpy())


@pytest.mark.parametrize("case", [CALLS[0], CALLS[-1]], ids=lambda case: case.op)
def test_gradients_match_differences_of_the_definition(lib, case, force):
    force(True)
    exact, arrays = of_arrays(case, definitions), [x.astype("float64") for x in case.arrays]
    cotangent = RNG.standard_normal(exact(*arrays).shape).astype("float32")
    for i, gradient in enumerate(lib.gradients(of_arrays(case), case.arrays, cotangent)):
        step = 1e-5 * RNG.standard_normal(gradient.shape)
        above, below = [
            exact(*arrays[:i], arrays[i] + sign * step, *arrays[i + 1 :]) for sign in (1, -1)
        ]
        scale = np.linalg.norm(gradient) * 1e-5
        assert_allclose(
            np.vdot(gradient, step), np.vdot(above - below, cotangent) / 2, atol=1e-4 * scale
        )


@pytest.mark.parametrize(
    ("case", "unknown"), [(CALLS[0], 1), (CALLS[-1], 1), *[(case, 3) for case in CALLS]], ids=str
)
def test_tensorflow_graphs_with_unknown_sizes(case, unknown):
    specs = [tf.TensorSpec([None] * unknown + [*x.shape[unknown:]]) for x in case.arrays]
    graph = tf.function(of_arrays(case), input_signature=specs, autograph=False)
    check(case, graph(*case.arrays).numpy())


@pytest.mark.parametrize("case", [CALLS[0], CALLS[-1]], ids=lambda case: case.op)
def test_jax_with_a_symbolic_batch(case):
    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct((batch, *x.shape[1:]), x.dtype) for x in case.arrays]
    exported = jax.export.export(jax.jit(of_arrays(case)))(*specs)
    check(case, *libraries.load("jax").run(exported.call, *case.arrays))


def test_torch_compiles_one_graph():
    case = CALLS[0].using(bias=False)
    compiled = torch.compile(of_arrays(case), fullgraph=True, backend="eager")
    check(case, compiled(*map(torch.from_numpy, case.arrays)).numpy())


@pytest.mark.parametrize("case", CALLS, ids=lambda case: case.op)
def test_torch_vmap_and_autocast(case):
    stacks = [torch.from_numpy(np.stack([0 * x, x])) for x in case.arrays]
    with torch.autocast("cpu"):
        check(case, torch.vmap(of_arrays(case))(*stacks)[1].numpy())


@pytest.mark.parametrize("lags", [False, True])
@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_millions_of_positions_keep_their_accuracy(name, lags, force):
    force(lags)
    lib = libraries.load(name)
    x = (1 + np.random.default_rng(1).random((2, 1_000_000, 2))).astype("float32")
    a = np.concatenate([x[:, :-1], x[:, 1:]], -1).reshape(-1, 4).astype("float64")
    (factor,) = lib.run(lambda x: curvature.input_factor(x, 2, layout="NWC"), x)
    assert_allclose(factor[0], a.T @ a / len(a), rtol=1e-5)


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_an_eager_norm_that_fits_does_not_overflow(name):
    lib, x = libraries.load(name), np.array([[3e30, 4e30], [3, 4]], "float32")

    def norms(x):
        return curvature.per_example_norms(x, np.ones((2, 1), "float32"), 2, layout="NW")

    assert_allclose(lib.to_numpy(norms(lib.asarray(x))), [5e30, 5], rtol=1e-6)
    if name != "jax":  # Which traces to differentiate.
        (gradient,) = lib.gradients(norms, [x], np.ones(2, "float32"))
        assert_allclose(gradient, [[0.6, 0.8]] * 2, rtol=1e-6)


def test_two_frameworks_are_refused():
    with pytest.raises(TypeError, match="grad belongs to TensorFlow, but x belongs to PyTorch"):
        curvature.per_example_norms(torch.from_numpy(X), tf.constant(GRAD), 3, **LAYER)
