"""The Keras layers, on the backend that `KERAS_BACKEND` names."""

import inspect
import json
import os
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases
from tests.layers import zoo
from transom.layers import keras as layers

BACKEND = keras.backend.backend()
STORED = Path(__file__).with_name("layers-0.1.keras")
to_numpy = keras.ops.convert_to_numpy


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def parallel(entries):
    """A model that gives each layer its own input."""
    inputs = [keras.Input(entry.shape, name=f"x{i:02}") for i, entry in enumerate(entries)]
    results = []
    for i, (entry, x) in enumerate(zip(entries, inputs)):
        more = {"bias_initializer": "random_normal"} if entry.channels else {}
        results.append(entry.build(layers, name=f"layer{i}", **more)(x))
    return keras.Model(inputs, zoo.outputs(results))


def weights(model):
    return [model.get_layer(f"layer{i}").get_weights() for i in range(len(model.inputs))]


def check(model, batch, expected_weights):
    named = model.predict_on_batch([*zoo.inputs(zoo.BASIC, batch).values()])
    zoo.check(zoo.BASIC, named, batch, expected_weights, "keras")


def stored_weights():
    """What every saved model holds, so that a weight lost on the way shows."""
    return [[values(*w.shape) for w in own] for own in weights(parallel(zoo.BASIC))]


def save(path):
    model = parallel(zoo.BASIC)
    for i, own in enumerate(stored_weights()):
        model.get_layer(f"layer{i}").set_weights(own)
    model.save(path)


def test_models_of_an_earlier_release_and_of_another_backend_load(tmp_path):
    folder = Path(os.environ.get("SAVED_MODELS", tmp_path))
    path = folder / "latest.keras"
    if not path.exists():
        save(path)
    for file in (STORED, path):
        model = keras.saving.load_model(file)
        check(model, 2, stored_weights())
    model.save(path)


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


def test_unknown_sizes_and_integer_inputs():
    x = keras.Input((None, 6, 2), dtype="uint8")
    cut = layers.Patches(2, layout="NHWC", stride=2, patch_layout="N(HW)(hwC)")(x)
    assert (cut.shape, cut.dtype) == ((None, None, 8), "uint8")
    wide = layers.ConvTranspose(3, 3, layout="channels_last", stride=2, padding="same")(x)
    assert (wide.shape, wide.dtype) == ((None, None, 12, 3), "float32")
    model = keras.Model(x, layers.AdaptiveAvgPool(5, layout="NHWC")(wide))
    assert model.output_shape == (None, 5, 5, 3)
    assert model.predict_on_batch(np.ones((2, 4, 6, 2), "uint8")).shape == (2, 5, 5, 3)


@pytest.mark.parametrize(("name", "op"), zoo.OPS.items())
def test_constructors_take_their_operations_arguments(name, op):
    own = inspect.signature(getattr(layers, name).__init__).parameters
    for parameter in inspect.signature(getattr(tr, op)).parameters.values():
        if parameter.name not in ("x", "patches", "kernel", "bias"):
            assert own[parameter.name].default == parameter.default


@pytest.mark.parametrize(("name", "own"), [("Conv", "Conv2D"), ("ConvTranspose", "Conv2DTranspose")])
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


def test_the_layers_import_no_other_framework():
    assert "transom.layers.torch" not in sys.modules
    assert BACKEND == "torch" or "torch" not in sys.modules


if BACKEND != "openvino":

    def test_fit_learns_through_every_layer_in_mixed_precision():
        same = {"layout": "NWC", "padding": "same", "dtype": "mixed_bfloat16"}
        bins = {"layout": "NWC", "dtype": "mixed_bfloat16"}
        keras.utils.set_random_seed(0)
        first = layers.Conv(4, 3, kernel_regularizer=keras.regularizers.L2(1e-4), kernel_constraint="non_neg", **same)
        model = keras.Sequential(
            [
                keras.Input((6, 1)),
                first,
                layers.Patches(2, **same),
                layers.Fold(2, output_size=6, reduce="mean", **same),
                layers.MaxPool(2, **same),
                layers.ConvTranspose(1, 3, stride=2, **same),
                layers.AvgPool(2, stride=1, **same),
                layers.AdaptiveMaxPool(4, **bins),
                layers.AdaptiveAvgPool(1, **bins),
            ]
        )
        x, before = abs(values(16, 6, 1)), model.get_weights()
        model.compile(keras.optimizers.SGD(0.03), "mse")
        losses = model.fit(x, x.mean(1, keepdims=True), 16, epochs=12, verbose=0).history["loss"]
        assert losses[-1] < losses[0] / 4
        assert all((new != old).any() for new, old in zip(model.get_weights(), before))
        assert first.kernel.dtype == "float32"
        assert first.get_weights()[0].min() >= 0 > before[0].min()
        assert len(first.losses) == 1
        assert keras.backend.standardize_dtype(first(x).dtype) == "bfloat16"
