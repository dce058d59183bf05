"""`K.function` and `K.gradients` on symbolic tensors, against formulas and native autodiff."""

import keras
import numpy as np
import pytest
from keras import layers
from numpy.testing import assert_allclose, assert_array_equal

from tests.legacy.running import BACKEND, compiled, gradient
from transom.legacy import backend as K

rng = np.random.default_rng(0)
POINTS = rng.standard_normal((6, 3)).astype("float32")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def test_grad_cam():
    base = keras.applications.VGG16(False, None, input_shape=(32, 32, 3), pooling="avg")
    model = keras.Model(base.input, layers.Dense(5, "softmax")(base.output))
    image = rng.uniform(-128, 128, (1, 32, 32, 3)).astype("float32")
    inner = model.get_layer("block5_conv3").output

    grads = K.gradients(model.output[:, 2], inner)[0]
    grads /= K.sqrt(K.mean(K.square(grads))) + 1e-12
    cam = K.relu(K.sum(inner[0] * K.mean(grads, axis=(0, 1, 2)), -1) + 1)
    (actual,) = K.function([model.input, K.learning_phase()], [cam])([image, 0])

    features = K.eval(keras.Model(model.input, inner)(image))
    head = keras.Model(inner, model.output)
    slope = gradient(lambda x: head(x)[0, 2], features)
    weights = slope.mean((0, 1, 2)) / np.sqrt(np.mean(slope**2))
    assert actual.shape == (2, 2) and actual.std() > 0.01
    assert_allclose(actual, np.maximum(features[0] @ weights + 1, 0), 1e-3, 1e-4)


def test_gradients_for_an_input_a_layers_output_and_weights_at_once():
    x, dense, unused = keras.Input((3,)), layers.Dense(2, trainable=False), layers.Dense(1)
    hidden, aside = dense(x), unused(x)
    loss = K.sum(K.square(hidden)) + K.sum(K.square(dense.kernel))
    sources = [x, hidden, *dense.weights, aside, unused.kernel]
    *found, for_aside, for_unused = K.gradients(loss, sources)
    assert for_aside is None and for_unused is None
    slopes = K.function([x], found)
    for w in rng.standard_normal((2, 3, 2)):
        K.set_value(dense.kernel, w)
        back = 2 * POINTS @ w
        expected = [back @ w.T, back, POINTS.T @ back + 2 * w, back.sum(0)]
        for got, want in zip(slopes([POINTS]), expected, strict=True):
            assert_allclose(got, want, 1e-4, 1e-5)


def test_an_output_that_the_loss_does_not_read_has_no_gradient():
    x = keras.Input((2, 3))
    y, scores = layers.MultiHeadAttention(1, 2)(x, x, return_attention_scores=True)
    for_scores, for_y = K.gradients(K.sum(y), [scores, y])
    assert for_scores is None and for_y.shape == y.shape


def test_gradients_of_gradients():
    x, w = K.placeholder((None, 3)), K.variable(2.0)
    (first,) = K.gradients(w * K.pow(x, 3), x)
    for_x, for_w = K.function([x], K.gradients(first, [x, w]))([POINTS])
    assert_allclose(for_x, 12 * POINTS, 1e-5)
    assert_allclose(for_w, 3 * np.sum(POINTS**2), 1e-5)


def test_a_model_trains_on_a_gradient_penalty():
    x, critic = keras.Input((3,)), layers.Dense(1, use_bias=False)
    model = keras.Model(x, K.gradients(critic(x), x)[0])
    model.compile(keras.optimizers.SGD(1.5), "mse")
    model.train_on_batch(POINTS, np.tile([1.0, 2, 3], (6, 1)))
    assert_allclose(K.eval(critic.kernel)[:, 0], [1, 2, 3], 1e-5)


@pytest.mark.parametrize(
    "noise",
    [
        layers.Dropout(0.5),
        layers.Lambda(lambda x: K.in_train_phase(K.dropout(x, 0.5), x)),
        lambda x: K.switch(K.learning_phase(), x * 2 * K.random_bernoulli(K.shape(x), 0.5), x),
    ],
)
def test_the_phase_is_an_input_and_a_gradient_sees_the_same_draws(noise):
    x = keras.Input((3,))
    y = noise(x)
    run = K.function([x, K.learning_phase()], [y, *K.gradients(y, x)])
    for values in ([POINTS, 0], [POINTS, None], [POINTS]):
        assert_array_equal(run(values)[0], POINTS)
    (first, slope), (second, _) = run([POINTS, 1]), run([POINTS, 1])
    assert set(slope.flat) == {0, 2} and (first != second).any()
    assert_array_equal(first, slope * POINTS)


def test_a_function_in_training_keeps_the_moving_averages():
    x, norm = keras.Input((3,)), layers.BatchNormalization()
    y = K.function([x, K.learning_phase()], norm(x))([POINTS + 5, 1])
    assert_allclose(y.mean(0), 0, atol=1e-5)
    assert not K.eval(norm.moving_mean).any()


def test_the_phase_can_be_set():
    x, drop = keras.Input((3,)), layers.Dropout(0.5)
    run = K.function([x], drop(x))
    with K.learning_phase_scope(1):
        assert K.learning_phase() == 1 and K.in_train_phase(1, 2) == 1
        assert not run([POINTS]).all() and not K.eval(drop(POINTS)).all()
        assert K.eval(drop(POINTS, training=False)).all()
    assert K.learning_phase() == 0 and run([POINTS]).all()
    K.set_learning_phase(1)
    K.clear_session()
    assert not K.learning_phase()


def test_a_mask_reaches_the_layers_after_a_source():
    words = keras.Input((3,), dtype="int32")
    vectors = layers.Embedding(4, 1, mask_zero=True)(words)
    slopes = K.gradients(layers.GlobalAveragePooling1D()(vectors), vectors)
    assert K.function([words], slopes)([[[1, 2, 0]]])[0].tolist() == [[[0.5], [0.5], [0]]]


def test_the_inner_tensors_of_a_sequential_model_that_grew():
    model = keras.Sequential([keras.Input((3,))])
    for _ in range(3):
        model.add(layers.Dense(3, use_bias=False))
    _, second, third = model.get_weights()
    inner, last = model.layers[1].input, model.layers[-1].output
    y, slope = K.function([inner], [last, *K.gradients(last, inner)])([POINTS])
    assert_allclose(y, POINTS @ second @ third, 1e-4, 1e-6)
    assert_allclose(slope[0], (second @ third).sum(1), 1e-4, 1e-6)


def test_updates_are_descent_with_momentum():
    x, dense = keras.Input((3,)), layers.Dense(1, use_bias=False)
    loss = K.mean(K.square(dense(x)))
    w, velocity, steps, total = dense.kernel, K.zeros((3, 1)), K.variable(0), K.variable(0)
    move = 0.5 * velocity - 0.1 * K.gradients(loss, w)[0]
    updates = [(velocity, move), K.update(w, w + move), K.update_add(steps, 1)]
    train = K.function([x], [loss], [*updates, K.update_add(total, loss)])
    assert K.eval(steps) == 0
    expected, speed, seen = K.eval(w), 0, []
    for _ in range(3):
        seen.append(np.mean((POINTS @ expected) ** 2))
        assert_allclose(train([POINTS]), seen[-1:], 1e-4)
        speed = 0.5 * speed - 0.2 * POINTS.T @ POINTS @ expected / 6
        expected = expected + speed
    assert_allclose(K.eval(w), expected, 1e-4)
    assert_allclose(K.batch_get_value([steps, total]), [3, sum(seen)], 1e-4)


def test_updates_are_simultaneous():
    a, b = K.variable(1), K.variable(2)
    swap = K.function([], [K.square(a * 2)], [K.update(a, b), (b, a)])
    assert [swap([]), K.batch_get_value([a, b]), swap([])] == [[4], [2, 1], [16]]


def test_a_tensor_that_has_lost_its_variable_is_warned_of():
    x, w = K.placeholder((3,)), K.ones((3,))
    with pytest.warns(UserWarning, match="fixed values"):
        K.gradients(K.sum(x * w) + 0.5 * K.sum(w), w)


def test_a_convolution_follows_its_variable():
    x, kernel = keras.Input((None, 1)), K.ones((64, 1, 1))
    model = keras.Model(x, K.conv1d(x, kernel))
    K.update_add(kernel, 1)
    assert model.output_shape == (None, None, 1)
    assert K.eval(model(np.ones((1, 65, 1)))).tolist() == [[[128], [128]]]


def test_nests_and_numbers():
    x, n = K.placeholder(()), K.placeholder(ndim=1, dtype="int32")
    run = K.function({"x": x, "n": n}, {"sum": x + K.cast(K.sum(n), "float32"), "both": (x, n)})
    results = run({"n": [1, 2], "x": K.variable(0.5)})
    assert results["sum"] == 3.5 and results["both"][1].dtype == "int32"
    assert K.is_placeholder(x) and not K.is_placeholder(x + 1)


def test_a_placeholder_of_any_rank():
    target, p = K.placeholder(), K.placeholder()
    loss = 1 + K.sum(K.sparse_categorical_crossentropy(target, p / 2))
    assert K.ndim(loss) is None
    run = K.function([target, p], loss)
    for shape in (2,), (2, 3):
        actual = run([np.zeros(shape), np.ones((*shape, 2))])
        assert_allclose(actual, 1 + np.prod(shape) * np.log(2), 1e-5)


def test_a_tensor_of_unknown_rank_in_tensorflow():
    def loss(y, p):
        y, p = K.batch_flatten(y), K.clip(p / 4, 0, 1)
        return K.mean(K.categorical_crossentropy(y, p)) + K.logsumexp(K.max(K.abs(p), -1))

    run = compiled(loss)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        run = tf.function(loss, [tf.TensorSpec(None)] * 2)
    ones = K.constant(np.ones((2, 4)))
    assert_allclose(K.eval(run(ones, ones)), 4 * np.log(4) + np.log(2) + 0.25, 1e-6)


X = keras.Input((3,), name="points")


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: K.function([], [X + 1]), ValueError, "depend on .'points'"),
        (lambda: K.function([K.variable(1)], []), TypeError, "cannot be fed"),
        (lambda: K.function([X], [None]), ValueError, "does not depend"),
        (lambda: K.function([X], [X], [(X, 1)]), TypeError, "updates no variable"),
        (lambda: K.function([X], [X], [K.variable(1)]), ValueError, "without a new value"),
        (lambda: K.function([X], [X], fetches=[]), ValueError, "session"),
        (lambda: K.function([X], [X])([]), ValueError, "no value"),
        (lambda: K.function([X], [X])([POINTS[0]]), ValueError, "batch axis"),
        (lambda: K.function([X], [X])([POINTS, 0]), ValueError, "same structure"),
        (lambda: K.gradients(K.constant(1), X), TypeError, "already has values"),
        (lambda: K.gradients(X, POINTS), TypeError, "loss is symbolic"),
        (lambda: keras.Model(X, K.gradients(X * X, X)).get_config(), NotImplementedError, "saved"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
