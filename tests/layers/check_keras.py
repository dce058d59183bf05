"""The Keras layers, on the backend that `KERAS_BACKEND` names."""

import os
import sys
from pathlib import Path

import keras
import numpy as np

from tests.layers import zoo
from transom.layers import keras as layers

STORED = Path(__file__).with_name("layers-0.1.keras")


def values(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def parallel(entries):
    """A model that gives each layer its own input, and holds `weights(entries)`."""
    inputs = [keras.Input(entry.shape, name=f"x{i:02}") for i, entry in enumerate(entries)]
    results = []
    for entry, x in zip(entries, inputs):
        layer = entry.build(layers)
        results.append(layer(x))
        layer.set_weights([values(*w.shape) for w in layer.weights])
    return keras.Model(inputs, zoo.outputs(results))


def weights(entries):
    """What the saved models hold. It is not read from them, so a weight lost on the way shows."""
    return [[values(*shape) for shape in weight_shapes(entry)] for entry in entries]


def weight_shapes(entry):
    """The shapes of the kernel and bias in Keras's own convolutions."""
    if not entry.channels:
        return []
    source, target = entry.channels if entry.layer == "Conv" else entry.channels[::-1]
    window = np.broadcast_to(entry.size, len(entry.shape) - 1)
    return [(*window, source // entry.settings.get("groups", 1), target), entry.channels[1:]]


def test_models_of_an_earlier_release_and_of_another_backend_load(tmp_path):
    path = Path(os.environ.get("SAVED_MODELS", tmp_path)) / "latest.keras"
    if not path.exists():
        parallel(zoo.BASIC).save(path)
    for file in (STORED, path):
        model = keras.saving.load_model(file)
        named = model.predict_on_batch([*zoo.inputs(zoo.BASIC, 2).values()])
        zoo.check(zoo.BASIC, named, 2, weights(zoo.BASIC), "keras")
    model.save(path)


def test_unknown_sizes_and_integer_inputs():
    x = keras.Input((None, 6, 2), dtype="uint8")
    cut = layers.Patches(2, layout="NHWC", stride=2, patch_layout="N(HW)(hwC)")(x)
    assert (cut.shape, cut.dtype) == ((None, None, 8), "uint8")
    wide = layers.ConvTranspose(3, 3, layout="channels_last", stride=2, padding="same")(x)
    assert (wide.shape, wide.dtype) == ((None, None, 12, 3), "float32")
    model = keras.Model(x, layers.AdaptiveAvgPool(5, layout="NHWC")(wide))
    assert model.output_shape == (None, 5, 5, 3)
    assert model.predict_on_batch(np.ones((2, 4, 6, 2), "uint8")).shape == (2, 5, 5, 3)


def test_the_layers_do_not_import_those_of_pytorch():
    assert "transom.layers.torch" not in sys.modules
