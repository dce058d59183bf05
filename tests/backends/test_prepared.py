"""Prepared operations in each framework, where a lowering applies the epilogue."""

import pickle

import jax
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference

SAME = {"layout": "NWC", "padding": "same"}
X, KERNEL, BIAS, RESIDUAL = [
    np.random.default_rng(shape).normal(size=shape).astype("float32")
    for shape in [(2, 9, 3), (3, 3, 4), (4,), (2, 9, 4)]
]
PLAIN = reference.conv(X, KERNEL, bias=BIAS, **SAME)
RECTIFIED = np.maximum(PLAIN + RESIDUAL, 0)


def rectifier(kernel=KERNEL):
    return tr.prepare(tr.conv, kernel, bias=BIAS, activation="relu", **SAME)


@pytest.mark.parametrize("op", cases.OPS)
def test_a_step_takes_any_library_s_x(lib, op):
    case = cases.generate(op, 3, ranks=(1, 2))
    step = tr.prepare(getattr(tr, op), *case.args[1:], **case.kwargs)
    case.check(lib.run(step, case.args[0]), dtype=False)


def test_every_activation_with_a_residual_and_a_nan(lib):
    residual = RESIDUAL.copy()
    residual[0, 0] = np.nan, 40, -40, -PLAIN[0, 0, 3]

    def each(x, residual):
        options = [{"bias": BIAS, "activation": name} for name in reference.ACTIVATIONS]
        steps = [tr.prepare(tr.conv, KERNEL, **SAME, **own) for own in options]
        return tuple([step(x, residual=residual) for step in steps])

    for y, activation in zip(lib.run(each, X, residual), reference.ACTIVATIONS, strict=True):
        expected = reference.activate(PLAIN + residual, activation)
        assert_allclose(y, expected, 1e-5, 1e-5, err_msg=str(activation))


def test_x_and_the_residual_get_gradients(autodiff):
    step, passed = rectifier(), (RECTIFIED > 0).astype("float32")
    found = autodiff.gradients(lambda x, r: step(x, residual=r), [X, RESIDUAL], np.ones_like(PLAIN))
    assert_allclose(found[0], reference.conv_transpose(passed, KERNEL, **SAME), 1e-5, 1e-5)
    assert_array_equal(found[1], passed)


def test_pytorch_weights_are_copied_and_get_no_gradient():
    kernel, x = torch.tensor(KERNEL, requires_grad=True), torch.tensor(X, requires_grad=True)
    with torch.inference_mode():
        steps = rectifier(kernel), rectifier()
        [step(x) for step in steps]
    kernel.data.zero_()
    for step in (*steps, pickle.loads(pickle.dumps(steps[0]))):
        y = step(x, residual=RESIDUAL)
        y.sum().backward()
        assert_allclose(y.detach(), RECTIFIED, 1e-5, 1e-5)
    assert kernel.grad is None


def test_tensorflow_weights_are_copied_and_get_no_gradient():
    kernel = tf.Variable(KERNEL)
    with tf.GradientTape() as tape:
        step = rectifier(kernel)
        y = step(tf.constant(X))
    assert tape.gradient(y, kernel) is None
    kernel.assign(0 * kernel)
    traced = tf.function(step, input_signature=[tf.TensorSpec([None, None, 3])])
    assert_allclose(traced(X), np.maximum(PLAIN, 0), 1e-5, 1e-5)


def test_jax_weights_get_no_gradient_and_no_tracer_is_kept():
    assert not jax.grad(lambda kernel: rectifier(kernel)(jax.numpy.array(X)).sum())(KERNEL).any()
    step, x = rectifier(), jax.numpy.array(X)
    for function in (jax.jit(lambda r: step(x, residual=r)), lambda r: step(x, residual=r)):
        assert_allclose(function(RESIDUAL), RECTIFIED, 1e-5, 1e-5)


def test_a_step_and_an_engine_compile_into_one_graph():
    step = rectifier(torch.tensor(KERNEL))

    @torch.compile(fullgraph=True, backend="aot_eager")
    def block(x, residual):
        with tr.engine("native"):
            return step(x, residual=residual)

    assert_allclose(block(torch.tensor(X), torch.tensor(RESIDUAL)), RECTIFIED, 1e-5, 1e-5)
    assert "kernel" in tr.explain("conv", (8,), 3, layout="W").algorithm


def test_a_tensor_takes_the_result_and_may_be_the_residual():
    residual = torch.tensor(RESIDUAL)
    assert rectifier()(torch.tensor(X), residual=residual, out=residual) is residual
    assert_allclose(residual, RECTIFIED, 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda x, y: (x, y[1:]), "out has shape"),
        (lambda x, y: (x, y.view(torch.int32)), "out has dtype"),
        (lambda x, y: (x, y.requires_grad_()), "gradient"),
        (lambda x, y: (x.requires_grad_(), y), "gradient"),
        (lambda x, y: (y[..., :3], y), "out overlaps x"),
        (lambda x, y: (x, y.numpy()), "out"),
        (lambda x, y: (x.numpy(), y), "out"),
        (lambda x, y: (jax.numpy.array(X), y.numpy()), "out cannot be written"),
    ],
)
def test_a_wrong_out_is_left_as_it_was(wrong, message):
    y = torch.ones(PLAIN.shape)
    x, out = wrong(torch.tensor(X), y)
    with pytest.raises((TypeError, ValueError), match=message):
        rectifier()(x, out=out)
    assert (y == 1).all()
