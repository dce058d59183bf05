"""How the Keras layers read, keep and refuse their settings, which is alike on every backend."""

import inspect
import json

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.layers import zoo
from tests.layers.check_keras import values
from transom.layers import keras as layers

to_numpy = keras.ops.convert_to_numpy


@pytest.mark.parametrize("entry", zoo.BASIC, ids=lambda entry: entry.layer)
def test_shapes_and_configuration(entry):
    layer = entry.build(layers, name="named", dtype="mixed_float16")
    config = json.loads(json.dumps(layer.get_config()))
    assert type(layer).from_config(config).get_config() == layer.get_config()
    shapes = layer.compute_output_shape((None, *entry.shape))
    symbolic = cases.results(layer(keras.Input(entry.shape)))
    expected = entry.expected(entry.input(1), layer.get_weights(), "keras")
    assert [y.shape for y in symbolic] == [(None, *y.shape[1:]) for y in expected]
    assert shapes == (symbolic[0].shape if len(symbolic) == 1 else tuple(y.shape for y in symbolic))
    assert symbolic[0].dtype == "float16"
    assert all(y.dtype.startswith("int") for y in symbolic[1:])


@pytest.mark.parametrize(("name", "op"), zoo.OPS.items())
def test_constructors_take_their_operations_arguments(name, op):
    own = inspect.signature(getattr(layers, name).__init__).parameters
    for parameter in inspect.signature(getattr(tr, op)).parameters.values():
        # A layer's `dtype` is that of Keras, which names its policy.
        if parameter.name not in ("x", "patches", "kernel", "bias", "dtype"):
            assert own[parameter.name].default == parameter.default


@pytest.mark.parametrize(
    ("name", "own"), [("Conv", "Conv2D"), ("ConvTranspose", "Conv2DTranspose")]
)
def test_convolutions_start_as_those_of_keras_and_load_their_weights(name, own, tmp_path):
    def start():
        return {"kernel_initializer": keras.initializers.HeNormal(seed=1), "activation": "relu"}

    x, path = values(2, 5, 4, 2), tmp_path / "layer.weights.h5"
    theirs = getattr(keras.layers, own)(3, (3, 2), strides=2, padding="same", **start())
    settings = {"stride": 2, "padding": "same"}
    first = getattr(layers, name)(3, (3, 2), layout="NCHW", **settings, **start())
    turned = getattr(layers, name)(3, (3, 2), layout="NHWC", kernel_layout="OWHI", **start())
    for layer, shape in ((theirs, x.shape), (turned, x.shape), (first, (2, 2, 5, 4))):
        layer.build(shape)
    assert [w.name for w in first.weights] == [w.name for w in theirs.weights]
    kernel = theirs.get_weights()[0]
    assert_array_equal(first.get_weights()[0], kernel)
    order = (3, 1, 0, 2) if name == "Conv" else (2, 1, 0, 3)
    assert_array_equal(turned.get_weights()[0], kernel.transpose(order))

    theirs.set_weights([values(*w.shape) for w in theirs.weights])
    keras.saving.save_weights(theirs, path)
    keras.saving.load_weights(first, path)
    y = to_numpy(first(x.transpose(0, 3, 1, 2))).transpose(0, 2, 3, 1)
    assert_allclose(y, to_numpy(theirs(x)), atol=1e-4)


@keras.saving.register_keras_serializable(package="tests")
def tripled(x):
    return x + x + x


def test_functions_and_layers_among_the_settings_are_saved(tmp_path):
    model = keras.Sequential(
        [
            keras.Input((4, 1)),
            layers.Patches(1, layout="NWC", pad_value=-np.inf, patch_layout="NW(wC)"),
            layers.AvgPool(2, layout="NWC", quantize=tripled),
            layers.AvgPool(2, layout="NWC", quantize=keras.layers.Rescaling(2.0)),
            layers.Conv(1, 1, layout="NWC", use_bias=False, activation=keras.layers.PReLU()),
        ]
    )
    model.set_weights([np.full((1, 1, 1), -1.0), np.full((1, 1), 0.5)])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.layers[0].pad_value == -np.inf
    assert loaded.predict_on_batch(np.ones((1, 4, 1), "float32")).item() == -9 * 4 * 0.5


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: layers.Conv(0, 3, layout="NWC"), (4, 2), "filters=0"),
        (lambda: layers.Conv(3, 3, layout="NWC", groups=2), (4, 2), "the 3 filters"),
        (lambda: layers.Conv(2, 3, layout="NWC", groups=2), (4, 3), "the 3 input channels"),
        (lambda: layers.Conv(2, 3, layout="NWC"), (4, None), "channel count"),
        (lambda: layers.Conv(2, 3, layout="NHWC"), (4, 2), "names 4 axes"),
        (lambda: layers.Conv(2, 3, layout="NWC", strides=2), (4, 2), "strides"),
        (lambda: layers.MaxPool(5, layout="NWC"), (4, 2), "axis W has 4"),
    ],
)
def test_mistakes_are_refused_while_the_model_is_built(make, shape, message):
    with pytest.raises(ValueError, match=message):
        make()(keras.Input(shape))


def test_a_built_convolution_refuses_other_channels():
    layer = layers.Conv(2, 3, layout="NWC")
    layer.build((None, 4, 2))
    with pytest.raises(ValueError, match="x has 3 channels"):
        layer(keras.Input((4, 3)))
