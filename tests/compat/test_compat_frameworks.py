"""Every namespace on other libraries' tensors, eager and traced, against its result on NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch

from tests.backends.libraries.jax import jit
from tests.porting.sweep import Draw, assert_same
from transom import compat

X, KERNEL = Draw(0).array(2, 4, 6, 4), Draw(1).array(4, 2, 2, 4)
INTEGERS = np.random.default_rng(0).integers(-999, 999, X.shape, "int32")


def tour(x, w):
    """Calls that cover each step that the namespaces take beside the public operations."""
    F, nn, ops, lax, onnx, tfp = (
        compat.torch, compat.tensorflow, compat.keras, compat.jax, compat.onnx, compat.tfp,
    )  # fmt: skip
    maxima, places = onnx.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], return_indices=True)
    return [
        F.conv_transpose2d(x, w, w[:, 0, 0, 0], 2, 1, 1, groups=2),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, divisor_override=4),
        F.lp_pool2d(x[0], 2, 2),
        F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
        F.fold(F.unfold(x, 2), (6, 4), 2),
        F.adaptive_avg_pool2d(x, (None, 3)),
        nn.conv2d(x, w, 2, "SAME"),
        nn.conv2d_transpose(x, w, [2, 7, 12, 2], 2),
        nn.max_pool_with_argmax(x, 3, 2, "SAME", include_batch_in_index=True)[1],
        ops.depthwise_conv(x[..., :2], w, 2, "same"),
        lax.conv_transpose(x[..., :2], w, (2, 1), "SAME"),
        lax.conv_general_dilated(x[:, :2], w, (1, 2), [(1, 2)] * 2, (2, 1), batch_group_count=2),
        onnx.MaxPool(x, kernel_shape=[2, 3], storage_order=1, return_indices=True)[1],
        onnx.MaxUnpool(maxima, places, kernel_shape=[2, 2], strides=[2, 2]),
        tfp.make_convolution_transpose_fn_with_subkernels(1, 2, "SAME")(x[..., :2], w[:2, 0]),
    ]


def in_graph(spec):
    return tf.function(tour, input_signature=[tf.TensorSpec(spec), tf.TensorSpec(KERNEL.shape)])


@pytest.mark.parametrize(
    ("asarray", "make"),
    [
        pytest.param(torch.tensor, lambda: tour, id="torch"),
        pytest.param(jnp.asarray, lambda: jit(tour), id="jax.jit"),
        pytest.param(tf.constant, lambda: tour, id="tensorflow"),
        pytest.param(tf.constant, lambda: in_graph((None, 4, None, 4)), id="tf.function"),
    ],
)
def test_tour(asarray, make):
    x = asarray(X)
    for i, (ours, expected) in enumerate(zip(make()(x, asarray(KERNEL)), tour(X, KERNEL))):
        assert type(ours) is type(x)
        indices = expected.dtype.kind == "i"
        assert_same(np.asarray(ours).astype("int64") if indices else ours, expected, i)


def test_openvino_nodes_in_and_nodes_out():
    from tests.backends.libraries.openvino import LIBRARY

    def steps(x, w, integers):
        F, lax, onnx = compat.torch, compat.jax, compat.onnx
        maxima, places = onnx.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], return_indices=True)
        return (
            places,
            onnx.MaxUnpool(maxima, places, kernel_shape=[2, 2], strides=[2, 2]),
            F.avg_pool2d(x, 3, 2, 1, divisor_override=4),
            F.avg_pool2d(integers, 3, 2, 1, count_include_pad=False),
            F.lp_pool2d(x, 2, 2),
            F.lp_pool2d(x, -np.inf, 2),
            compat.tensorflow.max_pool_with_argmax(x, 3, 2, "SAME")[1],
            lax.conv_transpose(x, w, (2, 1), "SAME", transpose_kernel=True),
            lax.conv_general_dilated(x, w, (1, 2), "VALID", feature_group_count=2),
            lax.conv_general_dilated_patches(x, (2, 2), (1, 1), [(1, 1)] * 2, (2, 1)),
        )

    arrays = X, KERNEL, INTEGERS
    for i, (ours, expected) in enumerate(zip(LIBRARY.run(steps, *arrays), steps(*arrays))):
        assert_same(ours.astype(expected.dtype), expected, i)


@pytest.mark.parametrize(("asarray", "trace"), [(jnp.asarray, jit), (tf.constant, tf.function)])
def test_integer_pools_under_tracing(asarray, trace):
    def steps(x):
        return compat.torch.avg_pool2d(x, 3, 2, 1, True, False), compat.torch.lp_pool2d(x, 2, 2)

    means, norms = trace(steps)(asarray(INTEGERS))
    np.testing.assert_array_equal(means, steps(INTEGERS)[0], strict=True)
    np.testing.assert_allclose(norms, steps(INTEGERS)[1], 1e-5)


def test_torch_compile_captures_one_graph():
    def step(x, w):
        return compat.torch.avg_pool2d(compat.tensorflow.conv2d(x, w, 2, "SAME"), 2, 1, 1)

    compiled = torch.compile(step, backend="eager", fullgraph=True)
    assert_same(compiled(torch.tensor(X), torch.tensor(KERNEL)), step(X, KERNEL))


def test_gradients_flow_as_in_the_real_library():
    def gradient(F):
        x = torch.tensor(X).relu().requires_grad_()
        (F.lp_pool2d(x, 2, 2).sum() + F.avg_pool2d(x, 3, 2, 1, True, True, 5).sum()).backward()
        return x.grad

    assert_same(gradient(compat.torch), gradient(torch.nn.functional))


def pool(x, size, stride):
    return compat.tensorflow.max_pool(x, size, stride, "SAME")


@pytest.mark.parametrize("constant", [np.array, torch.tensor, jnp.array, tf.constant, tf.Variable])
def test_constant_tensors_serve_as_settings(constant):
    assert_same(pool(X, constant([3, 2]), [constant(2), 1]), pool(X, [3, 2], [2, 1]))


def test_constants_and_the_batch_size_serve_inside_a_graph():
    @tf.function(input_signature=[tf.TensorSpec((None, 4, 6, 4))])
    def traced(x):
        listed = [tf.shape(x)[0], 8, 12, 2]
        return [
            compat.tensorflow.conv2d_transpose(x, KERNEL, shape, tf.constant([2, 2]))
            for shape in (listed, tf.stack(listed))
        ]

    for result in traced(X):
        assert_same(result, tf.nn.conv2d_transpose(X, KERNEL, [2, 8, 12, 2], 2))


def test_traced_settings_are_a_type_error():
    with pytest.raises(TypeError, match=r"ksize .* traced"):
        jax.jit(pool)(X, jnp.array([2, 2]), 2)
    with pytest.raises(TypeError, match=r"strides .* traced"):
        tf.function(pool)(X, 2, tf.constant(2))
    with pytest.raises(TypeError, match=r"ksize .* traced"):
        torch.vmap(pool, (None, 0, None))(torch.tensor(X), torch.tensor([2, 2]), 2)
