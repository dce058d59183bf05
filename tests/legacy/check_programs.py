"""Three well-known kinds of Keras 2 program, each checked against plain NumPy and then trained."""

from itertools import product

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose

from tests.legacy.check_training import losses
from transom.legacy import backend as K

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def squash(vectors):
    squared = K.sum(K.square(vectors), -1, keepdims=True)
    return squared / (1 + squared) * vectors / K.sqrt(squared + K.epsilon())


class Capsules(layers.Layer):
    """Two capsules of four features, with routing by agreement."""

    def build(self, input_shape):
        self.w = self.add_weight(name="w", shape=(input_shape[1], input_shape[2], 2 * 4))

    def call(self, x):
        count = K.int_shape(x)[1]
        votes = K.map_fn(lambda example: K.batch_dot(example, self.w, [1, 1]), x)
        votes = K.permute_dimensions(K.reshape(votes, (-1, count, 2, 4)), (0, 2, 1, 3))
        logits = K.zeros(shape=(K.shape(x)[0], 2, count))
        for _ in range(2):
            outputs = squash(K.sum(K.expand_dims(K.softmax(logits, 1)) * votes, 2))
            logits = logits + K.sum(K.expand_dims(outputs, 2) * votes, -1)
        return K.sqrt(K.sum(K.square(outputs), -1))


def margin_loss(y_true, y_pred):
    present = y_true * K.square(K.maximum(0.0, 0.9 - y_pred))
    return K.sum(present + 0.5 * (1 - y_true) * K.square(K.maximum(0.0, y_pred - 0.1)), 1)


def test_a_capsule_network():
    x = rng.standard_normal((16, 3, 2)).astype("float32")
    y = np.eye(2, dtype="float32")[np.arange(16) % 2]
    x[:, 0] = 3 * y
    model = keras.Sequential([keras.Input((3, 2)), Capsules()])
    steps = losses(model, margin_loss, x, y, steps=15)
    assert steps[-1] < steps[0] / 5


class ChainLoss(layers.Layer):
    """The negative log likelihood of tags under a linear-chain CRF, where the mask holds."""

    def build(self, input_shape):
        self.chain = K.variable(rng.standard_normal((3, 3)))

    def compute_mask(self, inputs, mask=None):
        return None

    def call(self, inputs, mask=None):
        (scores, tags), mask = inputs, K.cast(mask[0], K.floatx())
        tags = K.one_hot(K.cast(tags, "int32"), 3) * K.expand_dims(mask)
        path = K.sum(scores * tags, (1, 2))
        path = path + K.sum(K.dot(tags[:, :-1], self.chain) * tags[:, 1:], (1, 2))

        def step(item, states):
            total, chain = states
            total = item + K.logsumexp(K.expand_dims(total) + K.expand_dims(chain, 0), 1)
            return total, [total]

        rest, start = K.slice(scores, [0, 1, 0], [-1, -1, -1]), [scores[:, 0]]
        _, _, (total,) = K.rnn(step, rest, start, mask=mask[:, 1:], constants=[self.chain])
        return K.logsumexp(total, 1, keepdims=True) - K.expand_dims(path)


def test_a_masked_crf():
    words, crf = keras.Input((None,), dtype="int32"), ChainLoss()
    embedding = layers.Embedding(4, 3, mask_zero=True)
    model = keras.Model(words, crf([embedding(words), words - 1]))
    sentences = np.array([[1, 2, 3, 1], [3, 3, 0, 0], [2, 0, 0, 0]], "int32")
    table, chain = model.get_weights()

    def score(sentence, tags):
        return table[sentence, tags].sum() + chain[tags[:-1], tags[1:]].sum()

    expected = [
        np.logaddexp.reduce([score(s, np.array(t)) for t in product(range(3), repeat=len(s))])
        - score(s, s - 1)
        for s in [row[row > 0] for row in sentences]
    ]
    steps = losses(model, lambda _, cost: cost, sentences, np.zeros((3, 1)), steps=15, rate=0.3)
    assert_allclose(steps[0], np.mean(expected), 1e-4)
    assert steps[-1] < steps[0] / 10


def yolo_loss(y_true, y_pred):
    """A box's centre and whether there is one, for each cell of a grid that is not square."""
    grid_shape = K.shape(y_pred)[1:3]
    rows = K.tile(K.reshape(K.arange(0, stop=grid_shape[0]), [-1, 1, 1]), [1, grid_shape[1], 1])
    columns = K.tile(K.reshape(K.arange(0, stop=grid_shape[1]), [1, -1, 1]), [grid_shape[0], 1, 1])
    grid = K.cast(K.concatenate([columns, rows]), K.dtype(y_pred))
    cells = K.cast(grid_shape, K.dtype(y_pred))
    centres = (K.sigmoid(y_pred[..., :2]) + grid) / cells[::-1]
    present, batch = y_true[..., 2:], K.shape(y_pred)[0]

    def add_example(b, total):
        return b + 1, total + K.sum(present[b] * K.square(centres[b] - y_true[b][..., :2]))

    _, placing = K.control_flow_ops.while_loop(lambda b, _: b < batch, add_example, [0, 0.0])
    finding = K.sum(K.binary_crossentropy(present, y_pred[..., 2:], from_logits=True))
    return (K.cast_to_floatx(5) * placing + finding) / K.cast(batch, K.dtype(y_pred))


def test_yolos_loss():
    truth = np.zeros((2, 2, 3, 3), "float32")
    truth[0, 1, 2], truth[1, 0, 1] = (0.9, 0.6, 1), (0.4, 0.1, 1)
    images, targets = keras.Input((None, None, 3)), keras.Input((None, None, 3))
    raw = layers.Conv2D(3, 1, kernel_initializer="zeros")(images)
    loss = layers.Lambda(lambda pair: K.reshape(yolo_loss(*pair), (1,)), (1,))([targets, raw])
    misses = np.array([2.5 / 3 - 0.9, 0.75 - 0.6, 0.5 - 0.4, 0.25 - 0.1])
    expected = (5 * np.sum(misses**2) + 12 * np.log(2)) / 2
    assert_allclose(K.function([images, targets], loss)([truth, truth]), expected, 1e-5)
    steps = losses(keras.Model(images, raw), yolo_loss, truth, truth, steps=15, rate=0.3)
    assert_allclose(steps[0], expected, 1e-5)
    assert steps[-1] < steps[0] / 10
