"""A float32 mean of one sign is within 1e-6 on the kernels and 1e-5 elsewhere, for any window."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import transom as tr
from tests import libraries

#: A shape in "NHWC", and a call.
MEANS = {
    "13x13": ((1, 14, 30, 16), lambda x: tr.avg_pool(x, 13, layout="NHWC", stride=1)),
    "blocks": ((1, 512, 512, 2), lambda x: tr.avg_pool(x, 256, layout="NHWC")),
    "moving": ((1, 3040, 1, 16), lambda x: tr.avg_pool(x, (3001, 1), layout="NHWC", stride=1)),
    "padded": (
        (1, 70, 70, 9),
        lambda x: tr.avg_pool(x, 61, layout="NHWC", stride=3, padding="same"),
    ),
    "even bins": ((1, 400, 400, 2), lambda x: tr.adaptive_avg_pool(x, 2, layout="NHWC")),
    "few bins": ((1, 20011, 1, 3), lambda x: tr.adaptive_avg_pool(x, (3, 1), layout="NHWC")),
    "many bins": ((1, 50021, 1, 3), lambda x: tr.adaptive_avg_pool(x, (9, 1), layout="NHWC")),
    "one bin": ((1, 100003, 2, 3), lambda x: tr.adaptive_avg_pool(x, 1, layout="NHWC")),
}


def drifting(shape):
    """Two examples: a constant, and a one before terms that each round away when added to it."""
    tiny = np.full(shape, 0.999 * 2.0**-24, "float32")
    tiny[:, 0, 0] = 1
    return np.concatenate([np.full(shape, 288.15, "float32"), tiny])


@pytest.mark.parametrize("name", MEANS)
def test_every_library(lib, name):
    shape, mean = MEANS[name]
    x = drifting(shape)
    assert_allclose(lib.run(mean, x)[0], mean(x.astype("float64")), rtol=1e-5)


@pytest.mark.parametrize("name", MEANS)
def test_the_lowerings(name):
    shape, mean = MEANS[name]
    x, strict = drifting(shape), libraries.STRICT
    expected = mean(x.astype("float64"))
    assert_allclose(strict.to_numpy(mean(strict.asarray(x))), expected, rtol=1e-5)


@pytest.mark.parametrize("library", ["tensorflow", "openvino"])
@pytest.mark.parametrize("name", ["blocks", "few bins", "one bin"])
def test_graphs_of_unknown_sizes(library, name):
    shape, mean = MEANS[name]
    x, unknown = drifting(shape), [None, None, None, shape[-1]]
    if library == "openvino":
        from tests.backends.libraries.openvino import build, compiled

        (y,) = compiled(build(mean, [unknown], ["float32"]))(x)
    else:
        import tensorflow as tf

        y = tf.function(mean, input_signature=[tf.TensorSpec(unknown)], autograph=False)(x)
    assert_allclose(y, mean(x.astype("float64")), rtol=1e-5)


@pytest.mark.parametrize("channels", [1, 3, 16, 70])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    "window", [(8, 9), (13, 13), (15, 15), (1, 16), (30, 1), (1, 100), (100, 40), (5000, 1)]
)
def test_the_kernels(window, layout, channels):
    x = drifting((1, window[0] + 30, window[1] + 30, channels))
    x = np.concatenate([x, x[1:, ::-1, ::-1]])  # Shared totals run in both directions.
    first = x[:, : window[0], : window[1]].mean((1, 2), "float64")
    last = x[:, -window[0] :, -window[1] :].mean((1, 2), "float64")
    order = ["NHWC".index(letter) for letter in layout]
    x = x.transpose(order).copy()
    for stride in (1, 30):
        y = tr.avg_pool(x, window, layout=layout, stride=stride).transpose(np.argsort(order))
        assert_allclose(y[:, 0, 0], first, rtol=1e-6)
        assert_allclose(y[:, -1, -1], last, rtol=1e-6)
    spatial = layout.index("H"), layout.index("W")
    expected = x.mean(spatial, "float64", keepdims=True)
    assert_allclose(tr.adaptive_avg_pool(x, 1, layout=layout), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "window", "settings"),
    [
        ((6000,), 3000, {}),
        ((40, 70), (19, 21), {"dilation": (1, 2), "padding": "same", "pad_mode": "reflect"}),
        ((60, 50), (41, 20), {"stride": (2, 1), "padding": [(3, 5), (0, 0)]}),
    ],
)
def test_the_mean_of_many_overlapping_patches_inverts_them(shape, window, settings):
    x = np.random.default_rng(0).uniform(280, 290, shape).astype("float32")
    patches = tr.patches(x, window, layout="*", **settings)
    y = tr.fold(patches, window, layout="*", output_size=shape, reduce="mean", **settings)
    assert_allclose(y, x, rtol=1e-5)
