"""The device that TensorFlow's implementations are chosen for, where a GPU is the default."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

import transom as tr
from tests import reference
from transom.backends.tensorflow import context


@pytest.fixture(autouse=True)
def _beside_a_gpu(monkeypatch):
    monkeypatch.setattr(context, "_has_accelerator", lambda: True)


def scope(device):
    return tf.device(device) if device else nullcontext()


@pytest.mark.parametrize(
    ("outside", "inside", "cpu"),
    [
        (None, None, False),
        (None, "/CPU:0", True),
        (None, "cpu", True),
        ("/CPU:0", None, True),
        ("/CPU:0", "/job:localhost", True),
        ("/CPU:0", "/GPU:0", False),
    ],
)
def test_a_function_follows_the_innermost_scope_that_names_a_device(outside, inside, cpu):
    found = []

    @tf.function(autograph=False)
    def function(x):
        with scope(inside):
            found.append(context.Context.of(x).cpu)

    with scope(outside):
        function.get_concrete_function(tf.TensorSpec([3]))
    assert found == [cpu]


def test_an_eager_call_follows_its_scope_before_its_tensor():
    with tf.device("/CPU:0"):
        x = tf.zeros(3)
    with tf.device("/GPU:0"):
        assert not context.Context.of(x).cpu
    assert context.Context.of(x).cpu


@pytest.mark.parametrize("inside", [True, False])
@pytest.mark.parametrize(("groups", "dilation"), [(2, 1), (1, 2)])
def test_gradients_that_a_cpu_lacks_work_in_its_scope(inside, groups, dilation):
    rng = np.random.default_rng(0)
    x, kernel = rng.random((2, 7, 8, 4)), rng.random((3, 3, 4 // groups, 6))
    settings = {"layout": "NHWC", "padding": "same", "groups": groups, "dilation": dilation}

    @tf.function(autograph=False)
    def gradient(x, kernel):
        with scope(inside and "/CPU:0"):
            return tf.gradients(tr.conv(x, kernel, **settings), [x, kernel])[1]

    with scope(not inside and "/CPU:0"):
        found = gradient(tf.constant(x), tf.constant(kernel))
    expected = reference.conv_kernel_grad(x, np.ones((2, 7, 8, 6)), 3, **settings)
    np.testing.assert_allclose(found, expected, 1e-12)
