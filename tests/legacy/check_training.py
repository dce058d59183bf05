"""Losses and layers written as they were for Keras 2, trained with `fit`."""

import re

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from transom.legacy import backend as K

rng = np.random.default_rng(0)
POINTS = rng.standard_normal((32, 4)).astype("float32")
ZEROS = np.zeros((32, 1), "float32")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def losses(model, loss, x, y, steps=25, rate=0.1, **settings):
    """The loss of each step on the whole of `x`. All make one epoch, as starting one is slow."""
    model.compile(keras.optimizers.Adam(rate), loss, **settings)
    totals = np.zeros(steps + 1)

    def note(step, logs):  # Keras logs the mean so far.
        totals[step + 1] = (step + 1) * logs["loss"]

    record = keras.callbacks.LambdaCallback(on_train_batch_end=note)
    repeated = [np.concatenate([array] * steps) for array in (x, y)]
    model.fit(*repeated, len(x), verbose=0, shuffle=False, callbacks=[record])
    assert totals[1:].all()
    return np.diff(totals)


def dice_loss(y_true, y_pred):
    y_true, y_pred = K.flatten(y_true), K.flatten(y_pred)
    return 1 - (2 * K.sum(y_true * y_pred) + 1) / (K.sum(y_true) + K.sum(y_pred) + 1)


def focal_loss(y_true, y_pred):
    y_pred = K.clip(y_pred, K.epsilon(), 1 - K.epsilon())
    p = K.switch(K.equal(y_true, 1), y_pred, 1 - y_pred)
    return -K.mean(K.variable(0.25) * K.pow(1 - p, 2.0) * K.log(p), axis=-1)


@pytest.mark.parametrize("loss", [dice_loss, focal_loss])
def test_a_loss(loss):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    steps = losses(model, loss, POINTS, (POINTS[:, :1] > 0).astype("float32"), rate=0.3)
    assert steps[-1] < steps[0] / 3


class Attention(keras.layers.Layer):
    def build(self, input_shape):
        super().build(input_shape)
        self.w = K.random_normal_variable((input_shape[-1], 1), 0, 0.1, name="w")
        self.b = K.zeros((1,))

    def call(self, x):
        scores = K.squeeze(K.bias_add(K.dot(x, self.w), self.b), -1)
        weights = K.reshape(K.softmax(scores), K.stack([K.shape(x)[0], K.shape(x)[1], 1]))
        return K.batch_flatten(K.batch_dot(weights, x, axes=1))


class Wrapper(keras.layers.Layer):
    """Keras builds the inner layer while it traces this one."""

    def __init__(self):
        super().__init__()
        self.inner = Attention()

    def build(self, input_shape):
        pass

    def call(self, x):
        return self.inner(x)


def test_an_attention_layer():
    x = rng.standard_normal((32, 5, 3)).astype("float32")
    model = keras.Sequential([keras.Input((None, 3)), Wrapper()])
    assert len(model.trainable_weights) == 2
    steps = losses(model, "mse", x, x[np.arange(32), x[..., 0].argmax(1)], rate=0.3)
    assert steps[-1] < steps[0] / 3


class Sampling(keras.layers.Layer):
    def call(self, mean, log_var):
        self.add_loss(-0.005 * K.mean(1 + log_var - K.square(mean) - K.exp(log_var)))
        noise = K.random_normal(shape=(K.shape(mean)[0], K.int_shape(mean)[1]))
        return mean + K.exp(0.5 * log_var) * noise


def test_a_variational_autoencoder():
    x = keras.Input((4,))
    z = Sampling()(keras.layers.Dense(4)(x), keras.layers.Dense(4)(x))
    model = keras.Model(x, keras.layers.Dense(4)(z))
    steps = losses(model, "mse", POINTS, POINTS, steps=40)
    assert steps[-1] < steps[0] / 4


class Recurrent(keras.layers.Layer):
    def build(self, input_shape):
        self.w = self.add_weight((input_shape[-1] + 8, 8))

    def call(self, x):
        def step(item, states):
            hidden = K.tanh(K.dot(K.concatenate([item, states[0]]), self.w))
            return hidden, [hidden]

        return K.rnn(step, x, [K.zeros((K.shape(x)[0], 8))])[1]


def ctc_loss(y_true, y_pred):
    ones = K.ones((K.shape(y_true)[0], 1), "int32")
    return K.ctc_batch_cost(y_true, y_pred, ones * K.shape(y_pred)[1], ones * K.shape(y_true)[1])


def test_a_ctc_model_learns_to_read():
    labels = rng.integers(3, size=(16, 2))
    frames = np.eye(4, dtype="float32")[np.insert(labels, [0, 1, 2], 3, axis=1)]
    model = keras.Sequential(
        [keras.Input((None, 4)), Recurrent(), keras.layers.Dense(4, "softmax")]
    )
    steps = losses(model, ctc_loss, frames, labels, steps=40, jit_compile=K.backend() != "torch")
    assert steps[-1] < steps[0] / 10
    (decoded,), _ = K.ctc_decode(model(frames), np.full(16, 5))
    assert (K.eval(decoded)[:, :2] == labels).all()


class NoisyCell(keras.layers.Layer):
    state_size = 1

    def build(self, input_shape):
        self.w = K.variable(1.0)

    def call(self, x, states):
        y = x * self.w * K.random_uniform((1,))
        return y, [y]


class Noisy(keras.layers.Layer):
    """Each column shows one source of noise, and only in training."""

    def build(self, input_shape):
        self.w = K.variable(1.0)
        self.seen = self.add_weight((10,), "zeros", trainable=False)
        self.recurrent = keras.layers.RNN(NoisyCell(), return_sequences=True)
        self.recurrent.build((1, 3, 1))

    def call(self, x):
        def step(item, states):
            return item * self.w * K.random_uniform((1,)), states

        draws = [
            K.sum(K.dropout(x, 0.5)),
            K.sum(K.dropout(x, 0.5, seed=1)),
            K.truncated_normal(()),
        ]
        loops = [K.rnn(step, K.ones((1, 4, 1)), [])[1], self.recurrent(K.ones((1, 3, 1)))]
        steps = K.concatenate(loops, 1)
        draws = K.concatenate([K.stack(draws), K.flatten(steps)])
        K.update(self.seen, K.in_train_phase(draws, K.zeros_like(draws)))
        return x[:, :1] * K.sum(steps)


def test_noise_is_new_at_each_step():
    layer = Noisy()
    model = keras.Sequential([keras.Input((4,)), layer])
    model.compile("sgd", "mse", jit_compile=K.backend() != "torch")
    seen = []
    for _ in range(3):
        model.train_on_batch(POINTS, ZEROS)
        seen.append(K.get_value(layer.seen))
    assert len(np.unique(seen)) == 3 * 10
    model.test_on_batch(POINTS, ZEROS)
    assert not K.get_value(layer.seen).any()


def test_a_callback_anneals_a_weight_that_no_layer_owns():
    beta = K.variable(1.0)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", lambda y_true, y_pred: beta + 0 * K.mean(y_pred))
    anneal = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: K.update_add(beta, 2))
    history = model.fit(POINTS, ZEROS, epochs=3, verbose=0, callbacks=[anneal]).history
    assert_allclose(history["loss"], [1, 3, 5])


class Gain(keras.layers.Layer):
    """One variable of each origin: given, made before the layer is set up, and built."""

    def __init__(self, given, **settings):
        self.early = K.variable(1.0)
        super().__init__(**settings)
        self.given = given

    def build(self, input_shape):
        self.late = [K.ones(())]

    def call(self, x):
        return K.print_tensor(x, "seen:") * self.given * self.early * self.late[0]


def test_a_frozen_layer_keeps_its_variables_until_it_thaws():
    layer = Gain(K.variable(1.0), trainable=False)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1), layer])
    losses(model, "mse", POINTS, ZEROS, steps=1)
    assert K.batch_get_value(layer.weights) == [1, 1, 1]
    layer.trainable = True
    losses(model, "mse", POINTS, ZEROS, steps=1)
    assert 1 not in K.batch_get_value(layer.weights)


def test_print_tensor_prints_at_each_step(capfd):
    model = keras.Sequential([keras.Input((1,)), Gain(K.variable(1.0))])
    model.compile("sgd", "mse")
    for value in (7, 8):
        model.train_on_batch(np.full((1, 1), value, "float32"), ZEROS[:1])
    assert re.findall(r"seen: \[\[(\d)", capfd.readouterr().out) == ["7", "8"]


def test_a_functional_model_with_unknown_sizes_saves_and_loads(tmp_path):
    x = keras.Input((None, 2))
    batch, steps, _ = K.shape(x)
    rows = K.relu(K.reshape(x, (-1, 2)), max_value=1.0) + K.constant([1, 2])
    y = K.cast(K.reshape(rows, (batch, steps * 2, 1)), np.float32)
    y = K.in_train_phase(K.dropout(y, 0.5), K.conv1d(y, np.ones((1, 1, 3)))[..., :1])
    keras.Model(x, y).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.output_shape == (None, None, 1)
    data = POINTS.reshape(4, 16, 2)
    expected = (data.clip(0, 1) + [1, 2]).reshape(4, 32, 1)
    assert_allclose(model.predict_on_batch(data), expected, 1e-6)
    assert (K.eval(model(data, training=True)) == 0).any()
