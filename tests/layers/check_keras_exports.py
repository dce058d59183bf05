"""Exports of the Keras layers from the TensorFlow backend."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.layers import runtimes, zoo
from tests.layers.check_keras import parallel, values, weights
from transom.layers import keras as layers

EXPORTED = [*zoo.DEPLOYED, *zoo.OPEN]


def to_litert(model, path):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    path.write_bytes(converter.convert())


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.steps = [layers.Conv(2, 2, layout="NWC", padding=[(1, 0)])]

    def build(self, shape):
        self.steps[0].build(shape)

    def call(self, x):
        return self.steps[0](x)


class Nested(keras.Model):
    """Holds its layers in a list, in a dict, and in a sublayer's list."""

    def __init__(self):
        super().__init__()
        self.down = [layers.Conv(3, [3], layout="NWC"), layers.AdaptiveAvgPool([3], layout="NWC")]
        self.parts = {"up": layers.ConvTranspose(2, 3, layout="NWC", stride=2), "last": Block()}

    def call(self, x):
        for layer in (*self.down, self.parts["up"], self.parts["last"]):
            x = layer(x)
        return {"y": x}


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """The nested model, and what each export gave in its runtime at two batch sizes."""
    folder = tmp_path_factory.mktemp("exports")
    model, nested = parallel(EXPORTED), Nested()
    nested(keras.Input((7, 2)))  # `tf.saved_model.save` keeps the first call's batch size.
    model.export(folder / "exported", verbose=False)
    to_litert(model, folder / "model.tflite")
    nested.export(folder / "nested", verbose=False)
    tf.saved_model.save(nested, folder / "saved")
    tf.saved_model.save(nested, folder / "saved again")
    to_litert(nested, folder / "nested.tflite")
    parallel(zoo.OPEN_BEYOND_LITERT).export(folder / "beyond", verbose=False)

    many = [zoo.inputs(EXPORTED, batch) for batch in (1, 3)]
    one = [[values(batch, 7, 2)] for batch in (1, 3)]
    jobs = [("saved_model", folder / "exported", many), ("litert", folder / "model.tflite", many)]
    jobs += [("saved_model", folder / name, one) for name in ("nested", "saved", "saved again")]
    jobs += [("litert", folder / "nested.tflite", one)]
    jobs += [
        ("saved_model", folder / "beyond", [zoo.inputs(zoo.OPEN_BEYOND_LITERT, n) for n in (1, 3)])
    ]
    results = runtimes.run(folder, jobs)
    return nested, folder, dict(zip([path.name for _, path, _ in jobs], results))


@pytest.mark.parametrize(
    ("name", "entries"),
    [("exported", EXPORTED), ("model.tflite", EXPORTED), ("beyond", zoo.OPEN_BEYOND_LITERT)],
)
def test_exports_run_without_transom(deployed, name, entries):
    *_, results = deployed
    for batch, named in zip((1, 3), results[name], strict=True):
        zoo.check(entries, named, batch, weights(entries), "keras")


def test_nested_layers_keep_every_weight_and_still_train(deployed):
    model, folder, results = deployed
    for name in ("nested", "saved", "saved again", "nested.tflite"):
        for batch, named in zip((1, 3), results[name], strict=True):
            assert_allclose(named["y"], model(values(batch, 7, 2))["y"], atol=1e-5)
    before = model.get_weights()
    assert len(before) == 6
    stored = tf.train.list_variables(str(folder / "saved again" / "variables" / "variables"))
    assert sorted(tuple(shape) for _, shape in stored if shape) == sorted(w.shape for w in before)
    model.compile("sgd", "mse")
    model.train_on_batch(values(2, 7, 2), {"y": np.ones((2, 7, 2), "float32")})
    assert all((new != old).any() for new, old in zip(model.get_weights(), before, strict=True))


def test_save_spec_has_the_structure_of_the_inputs():
    a, b = keras.Input((4, 2), 3, name="a"), keras.Input((None, 2), dtype="uint8", name="b")
    pool = layers.MaxPool(2, layout="NWC")
    first, second = (
        tf.TensorSpec((None, 4, 2), name="a"),
        tf.TensorSpec((None, None, 2), "uint8", "b"),
    )
    assert layers.save_spec(keras.Model(a, pool(a))) == first
    assert layers.save_spec(keras.Model(a, pool(a)), dynamic_batch=False).shape == (3, 4, 2)
    assert layers.save_spec(keras.Sequential([a, pool])) == first
    assert layers.save_spec(keras.Model([b, a], [pool(a), pool(b)])) == [second, first]
    named = layers.save_spec(keras.Model({"b": b, "a": a}, [pool(a), pool(b)]))
    assert type(named) is dict
    assert named == {"a": first, "b": second}


def test_save_spec_of_a_subclassed_model_waits_for_its_first_call():
    class Sum(keras.Model):
        def call(self, inputs):
            return inputs["a"] + inputs["b"][0]

    model = Sum()
    assert layers.save_spec(model) is None
    assert layers.save_spec(keras.Sequential([layers.MaxPool(2, layout="NWC")])) is None
    model({"a": values(2, 3), "b": [values(2, 1)]})
    assert layers.save_spec(model) == {
        "a": tf.TensorSpec((None, 3)),
        "b": [tf.TensorSpec((None, 1))],
    }
    with pytest.raises(TypeError, match="not a Keras model"):
        layers.save_spec("model.keras")
