"""What a comparison of values cannot show: state, randomness, sparsity and refusals."""

import keras
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests.legacy.running import BACKEND, compiled
from transom.legacy import backend as K

ONES = np.ones((2, 3), "float32")
FRAMES = np.full((1, 2, 3), 1 / 3, "float32")


def test_descriptions():
    x = keras.Input((None, 3), dtype="int32")
    assert (K.int_shape(x), K.ndim(x), K.dtype(x)) == ((None, None, 3), 3, "int32")
    assert K.count_params(K.ones((2, 3))) == 6
    assert K.is_keras_tensor(x) and not K.is_keras_tensor(K.constant(1))
    assert K.cast_to_floatx([1, 2]).dtype == np.float32
    assert K.backend() == BACKEND


def test_settings_are_those_of_keras():
    try:
        K.set_epsilon(0.25), K.set_floatx("float16"), K.set_image_data_format("channels_first")
        assert (K.epsilon(), K.floatx()) == (0.25, keras.config.floatx())
        assert K.dtype(K.constant(1)) == "float16"
        assert K.image_data_format() == "channels_first"
        assert K.int_shape(K.spatial_2d_padding(keras.Input((1, 1, 1)))) == (None, 1, 3, 3)
    finally:
        K.set_epsilon(1e-7), K.set_floatx("float32"), K.set_image_data_format("channels_last")


def test_names():
    assert [K.get_uid("names"), K.get_uid("names")] == [1, 2]
    with K.name_scope("outer/inner"):
        assert K.variable(1, name="w").path == "outer/inner/w"
    K.clear_session()
    assert K.get_uid("names") == 1


def test_variables_change_in_place():
    a, b = K.zeros((2,)), K.variable([1, 2], "int32")
    before = K.get_value(a)
    K.batch_set_value([(a, [1, 2]), (b, np.array([3, 4]))])
    K.update_add(a, [2, 2]), K.update_sub(b, [1, 1])
    assert_array_equal(K.batch_get_value([a, b]), [[3, 4], [2, 3]])
    assert_allclose(K.eval(K.moving_average_update(a, [13, 14], 0.9)), [4, 5], 1e-6)
    assert_array_equal(K.eval(tr.max_pool(K.update(a, [7, 6]), 2, layout="W")), [7])
    assert not before.any()


def test_any_function_is_a_constraint():
    x = K.variable([-1, 1], constraint=K.relu)
    assert_array_equal(K.eval(x.constraint(x)), [0, 1])


def test_an_update_that_would_be_lost_is_refused():
    x = K.variable(1)
    with keras.StatelessScope(), pytest.raises(NotImplementedError, match="would be lost"):
        K.update(x, 2)


@pytest.mark.parametrize(
    "draw, mean, deviation, low, high",
    [
        (lambda n, **k: K.random_normal(n, 1, 2, **k), 1, 2, -12, 14),
        (lambda n, **k: K.random_normal_variable(n, 1, 2, **k), 1, 2, -12, 14),
        (lambda n, **k: K.truncated_normal(n, 1, 2, **k), 1, 1.759, -3, 5),
        (lambda n, **k: K.random_uniform(n, -1, 3, **k), 1, 1.155, -1, 3),
        (lambda n, **k: K.random_uniform_variable(n, -1, 3, **k), 1, 1.155, -1, 3),
        (lambda n, **k: K.random_uniform(n, 0, 3, "int32", **k), 1, 0.816, 0, 2),
        (lambda n, **k: K.random_bernoulli(n, 0.2, **k), 0.2, 0.4, 0, 1),
        (lambda n, **k: K.dropout(K.ones(n), 0.2, **k), 1, 0.5, 0, 1.25),
    ],
)
def test_distributions(draw, mean, deviation, low, high):
    x, same, other, another = (K.eval(draw((20_000,), seed=s)) for s in (1, 1, None, None))
    assert_allclose([x.mean(), x.std()], [mean, deviation], atol=0.03 * deviation)
    assert low <= x.min() and x.max() <= high
    assert (x == same).all() and (other != another).any()


def test_a_noise_shape_shares_the_mask():
    x = K.eval(K.dropout(K.ones((40, 5)), 0.5, (None, 1), seed=1))
    assert (x == x[:, :1]).all() and set(x.flat) == {0, 2}


def test_a_scalar_switch_runs_one_branch():
    assert K.switch(K.constant(0), lambda: 1 / 0, lambda: 5) == 5


@pytest.mark.parametrize(
    "loss, activation",
    [(K.binary_crossentropy, K.sigmoid), (K.categorical_crossentropy, K.softmax)],
)
def test_from_logits_does_not_apply_an_activation_twice(loss, activation):
    target, logits = K.constant([[0, 1, 0]]), K.constant([[3, -2, 1]])
    assert_allclose(
        K.eval(loss(target, activation(logits), True)), K.eval(loss(target, logits, True))
    )


@pytest.mark.parametrize("activation", [K.sigmoid, keras.activations.sigmoid])
def test_a_crossentropy_sees_what_changed_after_the_activation(activation):
    target, output = K.constant([[0, 1]]), activation(K.constant([[0, 0]]))
    output /= 2
    assert_allclose(K.eval(K.binary_crossentropy(target, output)), -np.log([[0.75, 0.25]]), 1e-5)


def test_a_crossentropy_ignores_a_later_change_to_the_logits():
    logits = K.constant([[0, 0]])
    output = K.softmax(logits)
    logits += K.constant([[0, 9]])
    assert_allclose(K.eval(K.categorical_crossentropy([[0, 1]], output)), [np.log(2)], 1e-5)


def test_zeros_of_either_sign_tie():
    def first(x):
        return K.stack([K.argmax(x), K.argmin(-x)])

    x = K.constant([-1, -0.0, 0.0])
    assert_array_equal([K.eval(first(x)), K.eval(compiled(first)(x))], 1)


def test_an_axis_may_be_a_numpy_integer():
    assert_allclose(K.eval(K.softmax(ONES, np.int64(0))), ONES / 2)


def test_sizes_are_stacked_by_keyword_in_compiled_code():
    turn = compiled(lambda x: K.reshape(x, K.stack(x=[-1, K.shape(x)[0]])))
    assert K.int_shape(turn(K.constant(ONES))) == (3, 2)


def test_empty_sequences():
    empty = K.constant(np.zeros((0, 3)))
    assert K.int_shape(K.map_fn(K.sum, empty)) == (0,)
    assert K.eval(K.foldl(K.maximum, empty, 2.0)) == 2


def test_a_model_without_a_training_argument_is_warned():
    class Model(keras.Model):
        def call(self, x):
            return K.in_train_phase(x * 2, x)

    with pytest.warns(UserWarning, match="training=None"):
        assert_array_equal(K.eval(Model()(ONES)), ONES)


def test_gradients():
    def penalty(x):
        (first,) = K.gradients(K.pow(x, 3), x)
        return K.gradients(first, [x])[0]

    x = keras.ops.convert_to_tensor(ONES)
    with pytest.raises(NotImplementedError, match=r"transforms\.vjp"):
        penalty(x)
    with pytest.raises(NotImplementedError, match=r"transforms\.vjp"):
        penalty(keras.Input((3,)))
    if BACKEND == "jax":
        with pytest.raises(NotImplementedError, match=r"transforms\.vjp"):
            compiled(penalty)(x)
    else:
        weight = K.variable(ONES)
        assert_allclose(K.eval(compiled(lambda: penalty(weight))()), 6 * ONES)


def test_sparse_tensors():
    labels, lengths = np.array([[1, 2, 3], [4, 5, 6]], "int32"), np.array([1, 2], "int32")
    matrix = scipy.sparse.eye(2, dtype="float32") * 2
    assert not K.is_sparse(K.constant(1))
    if BACKEND == "torch":
        for make in (
            lambda: K.ctc_label_dense_to_sparse(labels, lengths),
            lambda: K.variable(matrix),
        ):
            with pytest.raises(NotImplementedError, match="no sparse tensors"):
                make()
        return
    sparse = K.ctc_label_dense_to_sparse(labels, lengths)
    assert K.is_sparse(sparse)
    assert_array_equal(sparse.indices, [[0, 0], [1, 0], [1, 1]])
    assert_array_equal(K.eval(sparse), [[1, 0, 0], [4, 5, 0]])
    assert_array_equal(K.eval(K.dot(K.variable(matrix), K.constant(ONES))), 2 * ONES)
    assert K.is_sparse(K.concatenate([sparse, sparse]))
    assert K.is_sparse(K.ctc_label_dense_to_sparse(keras.Input((3,)), keras.Input(())))


def step(item, states):
    return item, [K.concatenate(states * 2)]


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: K.function([], []), NotImplementedError, "keras.Model"),
        (lambda: K.placeholder(ndim=2), NotImplementedError, "keras.Input"),
        (K.get_session, NotImplementedError, "K.eval"),
        (K.learning_phase, NotImplementedError, "training=True"),
        (lambda: K.eval(keras.Input((1,))), ValueError, "no values"),
        (lambda: K.set_value(K.constant(1), 2), TypeError, "K.variable"),
        (lambda: K.is_keras_tensor(ONES), ValueError, "not a tensor"),
        (lambda: K.zeros((None, 2)), ValueError, "K.shape"),
        (lambda: K.softmax(ONES[0]), ValueError, "at least 2 axes"),
        (lambda: K.dot(ONES, ONES), ValueError, "sizes differ"),
        (lambda: K.dot(keras.Input((2,)), ONES.T), ValueError, "sizes differ"),
        (lambda: K.batch_dot(ONES, ONES, 0), ValueError, "axes=0"),
        (lambda: K.batch_dot(ONES, ONES[:1]), ValueError, "batch sizes"),
        (lambda: K.bias_add(ONES, ONES[0], "NHWC"), ValueError, "data_format"),
        (lambda: K.tile(ONES, 2), ValueError, "one count"),
        (lambda: K.squeeze(ONES, 0), ValueError, "size 2"),
        (lambda: K.gather(ONES, [2]), IndexError, "2 rows"),
        (lambda: K.sum(ONES > 0), TypeError, "dtype bool"),
        (lambda: K.cumsum(ONES > 0), TypeError, "dtype bool"),
        (lambda: K.var([1, 2]), TypeError, "cast_to_floatx"),
        (lambda: K.temporal_padding(FRAMES, (1, -1)), ValueError, "not negative"),
        (lambda: K.switch(FRAMES, ONES, ONES), ValueError, "more axes"),
        (lambda: K.dropout(ONES, 1), ValueError, "level=1"),
        (lambda: K.pool2d(FRAMES[None], (1, 1), padding="causal"), ValueError, "padding"),
        (lambda: K.resize_images(FRAMES[None], 1.5, 1, None), ValueError, "height_factor"),
        (lambda: K.categorical_crossentropy(ONES[:, :1], ONES), ValueError, "one-hot"),
        (lambda: K.sparse_categorical_crossentropy([0, 3], ONES), ValueError, "outside"),
        (lambda: K.rnn(step, FRAMES, [ONES[:1]]), ValueError, "states of shapes"),
        (lambda: K.rnn(step, FRAMES, [], mask=ONES[:1]), ValueError, "time steps"),
        (lambda: K.ctc_batch_cost([[0]], FRAMES, [[3]], [[1]]), ValueError, "input_length is"),
        (lambda: K.ctc_batch_cost([[2, 0]], FRAMES, [[2]], [[2]]), ValueError, "blank before"),
        (lambda: K.ctc_batch_cost([[0, 1]], FRAMES, [[1]], [[2]]), ValueError, "exceeds"),
        (lambda: K.ctc_decode(FRAMES, [2], False, 1, 2), ValueError, "top_paths=2"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
