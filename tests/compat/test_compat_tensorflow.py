"""`compat.tensorflow` against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.libraries import each_library
from tests.porting.real import tensorflow as real
from tests.porting.sweep import OPERATIONS, Draw, accepted, assert_same, calls
from transom.compat import tensorflow as compat


@each_library
@pytest.mark.parametrize("op", OPERATIONS)
def test_sweep(lib, op):
    for call, expected in calls("tensorflow", op, 20):
        result = getattr(compat, real.name(call))(*map(lib.asarray, call.arrays), **call.settings)
        assert_same(lib.to_numpy(result), expected, call)


@pytest.mark.parametrize("op", OPERATIONS[:4])
def test_channels_first_and_the_functions_of_any_rank(op):
    for call, expected in calls("tensorflow", op, 10):
        settings = {
            "strides" if name == "stride" else name: (
                [value[0], value[-1], *value[1:-1]]
                if isinstance(value, list) and len(value) == call.rank + 2
                else value
            )
            for name, value in call.settings.items()
        }
        function = getattr(compat, "convolution" if op == "conv" else op)
        x, data_format = np.moveaxis(call.x, -1, 1), "NC" + "DHW"[-call.rank :]
        result = function(x, *call.arrays[1:], data_format=data_format, **settings)
        assert_same(np.moveaxis(result, 1, -1), expected, call)


def test_convolution_takes_several_batch_axes():
    d = Draw(0)
    args = d.array(2, 3, 6, 7, 2), d.array(3, 2, 2, 4), 2, "SAME"
    assert_same(compat.convolution(*args), tf.nn.convolution(*args))


@pytest.mark.parametrize("name", ["depthwise_conv2d", "separable_conv2d"])
def test_depthwise_sweep(name):
    def attempt(d):
        d.start([2])
        # With both a stride and a dilation, TensorFlow reads the wrong elements.
        step = 1 if max(d.dilation) > 1 else d.stride[0]
        kernels = [d.array(*d.window, 3, d.groups), d.array(1, 1, 3 * d.groups, 2)]
        args = [d.image(3, False), *kernels[: 1 + (name == "separable_conv2d")]]
        padding = d.choice(["SAME", "VALID", [[0, 0], *map(list, d.pairs()), [0, 0]]])
        args += [[1, step, step, 1], padding, None, list(d.dilation)]
        fits = all(n >= e for n, e in zip(d.sizes, d.extent))
        return (args, getattr(tf.nn, name)(*args)) if fits else None

    for args, expected in accepted(name, 15, attempt):
        assert_same(getattr(compat, name)(*args), expected, args[-4:])


def test_argmax_sweep():
    def attempt(d):
        d.start([2])
        args = d.image(3, False), list(d.window), list(d.stride), d.choice(["SAME", "VALID"])
        kwargs = {"include_batch_in_index": d.flag()}
        expected = tf.nn.max_pool_with_argmax(*args, **kwargs)
        return (args, kwargs, expected) if expected.output.numpy().size else None

    for args, kwargs, expected in accepted("argmax", 20, attempt):
        actual = compat.max_pool_with_argmax(*args, **kwargs)
        assert_same(actual.output, expected.output)
        assert_same(actual.argmax, expected.argmax)
    narrow = compat.max_pool_with_argmax(*args, output_dtype=tf.int32, **kwargs).argmax
    assert_same(narrow, tf.cast(expected.argmax, tf.int32))


def test_max_pool_over_channels():
    args = Draw(0).array(2, 3, 4, 6), [1, 1, 1, 2], [1, 1, 1, 2], "VALID"
    assert_same(compat.max_pool(*args), tf.nn.max_pool(*args))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"strides": [2, 1, 1, 1]}, "batch or channel"),
        ({"padding": "FULL"}, "padding='FULL'"),
        ({"padding": [[1, 1], [1, 1]]}, "4 .low, high. pairs"),
        ({"data_format": "NWC"}, "data_format='NWC'"),
        ({"output_shape": [1, 9, 9, 1]}, "from 7 to 8"),
        ({"output_shape": [2, 8, 8, 1]}, "batch of 2"),
        ({"output_shape": [8, 8]}, "4 entries"),
    ],
)
def test_refusals(settings, words):
    settings = {"output_shape": [1, 8, 8, 1], "strides": 2, **settings}
    with pytest.raises(ValueError, match=words):
        compat.conv2d_transpose(np.ones((1, 4, 4, 1)), np.ones((3, 3, 1, 1)), **settings)


def test_an_empty_window_has_the_index_minus_one():
    x, padding = np.arange(4.0).reshape(2, 1, 1, 2), [(0, 0), (0, 0), (1, 0), (0, 0)]
    _, places = compat.max_pool_with_argmax(x, 1, 1, padding, include_batch_in_index=True)
    assert places.ravel().tolist() == [-1, -1, 0, 1, -1, -1, 2, 3]


def test_extract_patches_takes_the_old_keyword():
    x = Draw(0).array(1, 4, 5, 2)
    settings = {"ksizes": [1, 2, 3, 1], "strides": [1] * 4, "rates": [1] * 4, "padding": "SAME"}
    expected = tf.compat.v1.extract_image_patches(x, **settings)
    assert_same(compat.extract_patches(x, **settings), expected)
    with pytest.raises(TypeError, match="Give the window once"):
        compat.extract_patches(x, [1, 2, 3, 1], **settings)


@pytest.mark.parametrize(
    ("original", "rank", "settings"),
    [
        (tf.image.extract_patches, 4, ([1, 2, 3, 1], [1, 2, 1, 1], [1] * 4, "SAME")),
        (tf.extract_volume_patches, 5, ([1, 2, 2, 2, 1], [1] * 5, "VALID")),
    ],
)
def test_the_call_settles_an_unknown_rank(original, rank, settings):
    x = tf.constant(Draw(0).array(*[4] * rank), "float32")
    ours = getattr(compat, original.__name__.replace("_image", "").removesuffix("_v2"))
    traced = tf.function(lambda x: ours(x, *settings), [tf.TensorSpec(None)], autograph=False)
    assert_same(traced(x), original(x, *settings))


@pytest.mark.parametrize("dtype", [tf.qint8, tf.quint8, tf.qint32])
def test_avg_pool_rounds_a_quantized_mean_to_even(dtype):
    # TensorFlow's own kernel rounds so with oneDNN, and truncates without.
    storage = dtype.name[1:]
    limits = np.iinfo(storage)
    stored = np.random.default_rng(0).integers(limits.min, limits.max, (2, 6, 7, 9), storage, True)
    y = compat.avg_pool(tf.bitcast(stored, dtype), (2, 3), 1, "SAME")
    assert y.dtype == dtype
    for i, j in np.ndindex(6, 7):
        means = stored[:, i : i + 2, max(j - 1, 0) : j + 2].mean((1, 2))
        assert (tf.bitcast(y, storage).numpy()[:, i, j] == np.rint(means)).all()
