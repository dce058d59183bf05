"""JAX: eager calls, transformations, 64-bit mode, symbolic sizes and the size of graphs."""

from functools import partial

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import cases, reference
from tests.backends.calls import LAST, TUNED, as_function, make, name_of
from tests.backends.libraries.jax import LIBRARY, jit
from tests.backends.libraries.torch import LIBRARY as TORCH
from tests.backends.models import MODELS, SHAPES, SLIDERS, check_model
from tests.backends.test_gradients import differentiable, generated, problem

each_op = pytest.mark.parametrize("op", cases.OPS)


@each_op
def test_eager_calls(op):
    case = cases.generate(op, 0, ranks=(2,))
    case.check(case.run(tr, jnp.asarray), LIBRARY.to_numpy, dtype=False)


@pytest.mark.parametrize("op", ["patches", "max_pool", "avg_pool", "adaptive_max_pool"])
def test_a_result_that_equals_its_input_is_a_copy(op):
    x = jnp.ones((1, 1, 3))
    assert getattr(tr, op)(x, 1, layout="NWC").unsafe_buffer_pointer() != x.unsafe_buffer_pointer()


@each_op
def test_64_bit_mode(op):
    with jax.enable_x64(True):
        for seed, dtype in enumerate(["float64", "int64"]):
            case = cases.generate(op, seed, dtype=dtype, ranks=(1, 2))
            case.check(LIBRARY.run(as_function(case), *case.arrays))


@each_op
def test_bfloat16_rounds_once(op):
    case = cases.generate(op, 1, ranks=(2,))
    arrays = [a.astype(jnp.bfloat16) if a.dtype.kind == "f" else a for a in case.arrays]
    y = LIBRARY.run(as_function(case), *arrays)[0]
    assert y.dtype == jnp.bfloat16
    assert_allclose(y.astype("float32"), case.expected[0], rtol=2**-8)


@pytest.mark.parametrize(
    "case",
    [
        *[generated(op, 2)[0] for op in cases.OPS],
        problem(make("max_pool", (1, 5, 6, 2), 3, stride=2, **LAST))[0],
        problem(next(case for case in TUNED if case.op == "conv"))[0],
    ],
    ids=name_of,
)
def test_vmap_of_both_modes_to_second_order(case):
    function, arrays = differentiable(case)

    def loss(scale):
        return jnp.sin(function(*[scale * array for array in arrays]).clip(-1e3) / 50).sum()

    def exact(scale):
        y = differentiable(case, reference)[0](*[scale * a.astype("float64") for a in arrays])
        return np.sin(y.clip(-1e3) / 50).sum()

    scales, step = np.array([0.5, 1]), 1e-4
    below, at, above = [np.array([exact(s + h) for s in scales]) for h in (-step, 0, step)]
    both = jit(jax.vmap(lambda scale: jax.jvp(jax.value_and_grad(loss), [scale], [1.0])))
    (value, reverse), (forward, second) = both(scales.astype("float32"))
    close = partial(assert_allclose, rtol=1e-3, atol=1e-4)
    close(value, at)
    close([reverse, forward], [(above - below) / (2 * step)] * 2)
    close(second, (above - 2 * at + below) / step**2)


@pytest.mark.parametrize("settings", [{"bias": [2]}, {"stride": 2, "pad_mode": "reflect"}])
def test_on_one_device_a_kernel_for_each_example_is_a_loop(settings, monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 1)  # The other tests need two.
    case = make("conv", (3, 5, 6, 4), [3, 3, 2, 4, 2], kernel_layout="NHWIO", **settings, **LAST)
    function, arrays = as_function(case), case.arrays
    assert "scan" in str(jax.make_jaxpr(function)(*arrays))
    y, pull_back = jax.vjp(function, *map(jnp.asarray, arrays))
    case.check(np.asarray(y))
    for ours, expected in zip(pull_back(y), TORCH.gradients(function, arrays, np.array(y))):
        assert_allclose(ours, expected, rtol=1e-5)
    test_vmap_of_both_modes_to_second_order(problem(case)[0])


@pytest.mark.parametrize("name", MODELS)
def test_export_with_symbolic_sizes(name):
    shape = jax.export.symbolic_shape("b, h, w, 4", constraints=["h >= 8", "w >= 8"])
    model = jax.jit(partial(MODELS[name], tr))
    exported = jax.export.export(model)(jax.ShapeDtypeStruct(shape, "float32"))
    check_model(name, lambda x: np.asarray(jit(exported.call)(x)), SHAPES[:1])


@pytest.mark.parametrize("name", ["fold", "own kernels", "max_unpool"])
def test_export_of_a_gradient_with_a_symbolic_batch(name):
    x = np.random.default_rng(0).normal(size=(3, 6, 7, 4)).astype("float32")
    gradient = jax.grad(lambda x: MODELS[name](tr, x).sum())
    shape = jax.export.symbolic_shape("b, 6, 7, 4")
    exported = jax.export.export(jax.jit(gradient))(jax.ShapeDtypeStruct(shape, "float32"))
    ones = np.ones_like(MODELS[name](reference, x))
    (expected,) = TORCH.gradients(partial(MODELS[name], tr), [x], ones)
    assert_allclose(jit(exported.call)(x), expected, rtol=1e-4, atol=1e-3)


def test_export_of_a_kernel_gradients_gradient_with_symbolic_sizes():
    def model(x):
        return tr.conv_kernel_grad(x, x, 3, layout="NHWC", padding="same")

    x = np.random.default_rng(0).integers(-5, 6, (3, 6, 7, 4)).astype("float32")
    shape = jax.export.symbolic_shape("b, h, 7, 4", constraints=["h >= 4"])
    gradient = jax.jit(jax.grad(lambda x: model(x).sum()))
    exported = jax.export.export(gradient)(jax.ShapeDtypeStruct(shape, "float32"))
    (expected,) = TORCH.gradients(model, [x], np.ones((3, 3, 4, 4), "float32"))
    assert_allclose(jit(exported.call)(x), expected)


@pytest.mark.parametrize("name", ["strided fold", "autoencoder", "depthwise", "max_unpool"])
def test_with_the_optimisations_that_the_other_tests_turn_off(name):
    options = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
    model = jax.jit(partial(MODELS[name], tr), compiler_options=options)
    check_model(name, lambda x: np.asarray(model(x)), SHAPES[1:2])


def equations(jaxpr):
    return len(jaxpr.eqns) + sum(map(equations, jax.extend.core.subjaxprs(jaxpr)))


@pytest.mark.parametrize("engine", ["native", "kernels"])  # "auto" goes from one to the other.
@pytest.mark.parametrize("name", SLIDERS)
def test_the_graph_of_a_gradient_stays_small(name, engine):
    def size(shape, window):
        gradient = jax.grad(lambda x: SLIDERS[name](x, window).sum())
        with tr.engine(engine):
            return equations(jax.make_jaxpr(gradient)(jax.ShapeDtypeStruct(shape, "float32")).jaxpr)

    small = size((2, 64, 64, 3), 5)
    assert size((4, 1024, 1024, 3), 5) == small
    assert size((2, 64, 64, 3), 31) < 3 * small


def test_indices_out_of_range_are_refused_where_they_can_be_read():
    with pytest.raises(ValueError, match="indices holds 9"):
        tr.max_unpool(jnp.ones(2), jnp.array([0, 9]), layout="W", output_size=8)
