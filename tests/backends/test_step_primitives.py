"""What a prepared step needs of each backend: activations, constants and the check of `out`."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch._subclasses import FakeTensorMode

import transom as tr
from transom.backends import backend_of
from transom.spec import engines
from transom.spec.epilogue import ACTIVATIONS

DEFINITIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "leaky_relu": lambda x: np.where(x < 0, x * 1.25, x),
}
#: Enough for whole vectors and a rest, and none at a kink.
VALUES = np.linspace(-8.1, 8.3, 37, dtype="float32")


def activation(name):
    def apply(x):
        b, x = backend_of("x", x)
        return b.finish(b.tuning.activations[name](x, *[1.25] * (name == "leaky_relu")))

    return apply


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_has_its_values_and_keeps_a_nan(lib, name):
    x = VALUES.copy()
    x[[3, -1]] = np.nan
    (y,) = lib.run(activation(name), x)
    assert y.dtype == x.dtype
    assert_allclose(y, DEFINITIONS[name](x.astype("float64")), rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("name", [name for name, integers in ACTIVATIONS.items() if integers])
def test_an_activation_keeps_integers(lib, name):
    x = np.array([-(2**30), -1, 0, 5, 7, 2**20 + 1], "int32")
    (y,) = lib.run(activation(name), x)
    assert_array_equal(y, DEFINITIONS[name](x), strict=True)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_has_its_gradient(autodiff, name):
    (slopes,) = autodiff.gradients(activation(name), [VALUES], np.ones_like(VALUES))
    above, below = [DEFINITIONS[name](VALUES.astype("float64") + step) for step in (1e-6, -1e-6)]
    assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-4, atol=1e-5)


def inside_grad(make):
    kept = []
    torch.func.grad(lambda x: (kept.append(make()), x)[1])(torch.zeros(()))
    return kept[0]


def under(mode):
    def run(make):
        with mode():
            return make()

    return run


@pytest.mark.parametrize(
    "within", [under(torch.inference_mode), under(FakeTensorMode), inside_grad]
)
@pytest.mark.parametrize("convert", [np.asarray, lambda x: torch.from_numpy(x).requires_grad_()])
def test_a_pytorch_constant_outlives_the_mode_that_made_it(convert, within):
    values, b = VALUES.copy(), backend_of("x", torch.zeros(1))[0]
    source = convert(values)
    constant = within(lambda: b.constant(source))
    values[:] = 0
    assert type(constant) is torch.Tensor and not constant.requires_grad
    assert not torch._C._functorch.is_functorch_wrapped_tensor(constant)
    x = torch.ones(len(values), requires_grad=True)
    (x * constant).sum().backward()
    assert_array_equal(x.grad, VALUES)


@pytest.mark.parametrize("convert", [np.copy, jnp.array])
def test_a_jax_constant_outlives_a_trace_and_its_source(convert):
    source, kept = convert(VALUES), []
    jax.jit(lambda x: kept.append(backend_of("x", x)[0].constant(source)))(0.0)
    source.fill(0) if convert is np.copy else source.delete()
    assert_array_equal(kept[0], VALUES)


@pytest.mark.parametrize("convert", [np.copy, tf.constant, tf.Variable])
def test_a_tensorflow_constant_outlives_a_trace_and_has_no_gradient(convert):
    source, kept = convert(VALUES), []
    tf.function(lambda x: kept.append(backend_of("x", x)[0].constant(source)))(tf.zeros(()))
    if convert is not np.copy:
        with tf.GradientTape() as tape:
            tape.watch(source)
            y = backend_of("x", source)[0].constant(source) * 2
        assert tape.gradient(y, source) is None
    if convert is tf.Variable:
        source.assign_add(VALUES)
    assert_array_equal(kept[0].numpy(), VALUES)


def check_out(out, x):
    backend_of("x", x)[0].check_out(out, [x])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: x.numpy().copy(), TypeError, "is a ndarray"),
        (lambda x: x.to_sparse(), TypeError, "sparse"),
        (lambda x: x.to("meta"), ValueError, "same device"),
        (lambda x: x.clone().requires_grad_(), ValueError, "gradient"),
        (lambda x: torch.zeros(4).expand(4, 4), ValueError, "expanded"),
        (lambda x: torch.zeros(7).unfold(0, 4, 1), ValueError, "share memory"),
        (torch.inference_mode()(torch.clone), ValueError, "inference mode"),
        (lambda x: x, ValueError, "overlaps x"),
        (lambda x: x[3:, 3:], ValueError, "overlaps x"),
        (lambda x: torch.from_numpy(x.numpy()).T, ValueError, "overlaps x"),
    ],
)
def test_pytorch_refuses_an_out_that_cannot_be_filled(make, error, message):
    x = torch.ones(4, 4)
    with pytest.raises(error, match=message):
        check_out(make(x), x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_pytorch_takes_disjoint_slices_of_one_storage(dtype):
    both = torch.zeros(4, 6, dtype=dtype)
    check_out(both[:, 3:], both[:, :3])
    check_out(both[:, ::2].T, both[:, 1::2])
    check_out(both[:0], both)


def test_an_engine_can_be_entered_inside_a_compiled_function():
    def pool(x):
        with tr.engine("native"):
            return tr.max_pool(x, 2, layout="W"), backend_of("x", x)[0].engine

    y, engine = torch.compile(pool, fullgraph=True, backend="eager")(torch.arange(4.0))
    assert (y.tolist(), engine) == ([1, 3], "native")
    assert not engines.traced
