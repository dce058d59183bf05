"""The Keras layers, on the backend that `KERAS_BACKEND` names."""

import os
import sys
from pathlib import Path

import keras
import numpy as np

from tests.layers import zoo
from transom.layers import keras as layers

BACKEND = keras.backend.backend()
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


def test_the_layers_import_no_other_framework():
    assert "transom.layers.torch" not in sys.modules
    assert BACKEND == "torch" or "torch" not in sys.modules


if BACKEND != "openvino":

    def test_fit_learns_through_every_layer_in_mixed_precision():
        same = {"layout": "NWC", "padding": "same", "dtype": "mixed_bfloat16"}
        bins = {"layout": "NWC", "dtype": "mixed_bfloat16"}
        keras.utils.set_random_seed(0)
        first = layers.Conv(
            4,
            3,
            kernel_regularizer=keras.regularizers.L2(1e-4),
            kernel_constraint="non_neg",
            **same,
        )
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
