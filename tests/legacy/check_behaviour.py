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
    for reset in (K.clear_session, K.reset_uids):
        reset()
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


def test_no_truncated_draw_strays():
    assert np.abs(K.eval(K.truncated_normal((2_000_000,), seed=1))).max() <= 2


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
    with pytest.warns(UserWarning, match="received `from_logits=True`"):
        forgiven = loss(target, activation(logits), True)
    assert_allclose(K.eval(forgiven), K.eval(loss(target, logits, True)))


@pytest.mark.parametrize("activation", [K.softmax, keras.activations.softmax])
def test_a_binary_crossentropy_of_a_softmax_is_the_same_compiled(activation):
    def loss(logits):
        return K.sum(K.binary_crossentropy([[0, 1, 0]], activation(logits)))

    # Keras 2 took the logits for those of a sigmoid.
    logits = K.constant([[3, -2, 1]])
    for run in (loss, compiled(loss), lambda x: tr.transforms.vjp(loss, x)[0]):
        assert_allclose(K.eval(run(logits)), np.logaddexp(0, [3, 2, 1]).sum(), 1e-6)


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


def test_a_number_in_floatx_multiplies_any_tensor():
    half, x = K.cast_to_floatx(0.5), keras.Input(())
    assert K.eval(half * K.square(K.variable([2.0]))).tolist() == [2]
    assert K.function([x], K.constant(3) * (half * x))([np.array([4])]).tolist() == [6]


def test_settings_may_be_variables():
    x, half, two = K.constant([[-1, 1, 3]]), K.variable(0.5), K.variable(2, "int32")

    def use(x):
        return K.relu(x, half, half * 4, half), K.elu(x, half), K.dropout(x, half, seed=1)

    leaky, elu, dropped = map(K.eval, compiled(use)(x))
    assert_allclose([leaky[0], elu[0]], [[-0.75, 1, 2], [np.expm1(-1) / 2, 1, 3]], 1e-6)
    assert ((dropped == 0) | (dropped == 2 * K.eval(x))).all()
    assert K.int_shape(K.one_hot(K.repeat_elements(K.arange(two), two, 0), two)) == (4, 2)
    assert K.eval(K.cast(half, "float32")) == K.eval(K.variable(half)) == 0.5


def test_identity_is_a_copy():
    x = K.variable([1, 2])
    copy = K.identity(x)
    K.update_add(x, 1)
    assert K.eval(copy).tolist() == [1, 2]


def test_separable_conv1d_is_that_of_one_row():
    rng = np.random.default_rng(0)
    x, depthwise, pointwise = (K.variable(rng.random(s)) for s in [(2, 7, 3), (3, 3, 2), (1, 6, 2)])
    row = K.separable_conv2d(x[:, None], depthwise[None], pointwise[None], (1, 2), "same")
    assert_allclose(
        K.eval(K.separable_conv1d(x, depthwise, pointwise, 2, "same")), K.eval(row[:, 0]), 1e-5
    )


def test_slice_and_size():
    values = np.arange(12.0).reshape(3, 4)

    def cut(x):
        return K.slice(x, [K.cast(x[0, 1], "int32"), 1], [2, -1]), K.size(x)

    for run in (cut, compiled(cut)):
        block, size = run(K.constant(values))
        assert_array_equal(K.eval(block), values[1:, 1:])
        assert K.eval(size) == 12


def test_while_loop():
    def halved(x, **settings):
        def body(count, x):
            return count + 1, x / 2

        return K.control_flow_ops.while_loop(lambda _, x: x > 1, body, [0, x], **settings)

    for run in (halved, compiled(halved)):
        assert K.batch_get_value(run(K.constant(6))) == [3, 0.75]
    assert K.batch_get_value(halved(K.constant(6), maximum_iterations=2)) == [2, 1.5]
    x = K.placeholder(())
    assert K.function(x, halved(x))(12) == [4, 0.75]
    assert K.eval(K.control_flow_ops.while_loop(lambda i: i < 3, lambda i: i + 1, [0])) == 3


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
        (K.get_session, NotImplementedError, "K.eval"),
        (lambda: K.set_session(None), NotImplementedError, "set_memory_growth"),
        (K.experimental.enable_tf_random_generator, NotImplementedError, "SeedGenerator"),
        (lambda: K.image_dim_ordering, AttributeError, "K.image_data_format"),
        (lambda: K.set_learning_phase(2), ValueError, "value=2"),
        (lambda: K.slice(ONES, [0], [1]), ValueError, "every axis"),
        (lambda: K.slice(ONES, [1, 1], [1, 3]), ValueError, "outside"),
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
