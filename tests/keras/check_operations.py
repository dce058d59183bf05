"""Transom in Keras models, on the backend that `KERAS_BACKEND` names."""

from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
import transom.keras
from tests import cases, reference

BACKEND = keras.backend.backend()
STORED = Path(__file__).with_name("windows-0.1.keras")
KERNEL = np.arange(36, dtype="float32").reshape(3, 3, 2, 2) % 5 - 2
to_numpy = keras.ops.convert_to_numpy


def images(*shape):
    return np.random.default_rng(0).integers(-5, 6, shape).astype("float32")


@keras.saving.register_keras_serializable(package="tests")
def doubled(x):
    return x + x


def network(ops, x):
    """What the stored model computes, with `ops` either Transom or the reference."""
    y = ops.conv(x, KERNEL, layout="NHWC", padding=[(1, 0), 1], pad_mode="reflect", bias=[1.0, 2])
    maxima, indices = ops.max_pool(y, [2, np.int64(2)], layout="NHWC", return_indices=True)
    means = ops.avg_pool(maxima, 2, layout="NHWC", padding="same", quantize=doubled)
    return [ops.adaptive_avg_pool(means, 2, layout="NHWC"), indices]


def assert_is_the_network(model, x):
    assert [y.shape for y in model.outputs] == [(None, 2, 2, 2), (None, None, None, 2)]
    for got, want in zip(model.predict_on_batch(x), network(reference, x), strict=True):
        assert_allclose(got, want, 1e-5, 1e-5)


def test_a_model_stored_by_an_earlier_release_loads():
    assert_is_the_network(keras.saving.load_model(STORED), images(1, 7, 6, 2))


def test_a_model_with_unknown_sizes_saves_and_loads(tmp_path):
    x = keras.Input((None, None, 2))
    keras.Model(x, network(tr, x)).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_is_the_network(loaded, images(2, 9, 5, 2))


@pytest.mark.parametrize("op", cases.OPS)
def test_generated_calls_match_their_symbolic_results_and_the_reference(op):
    # Integers, because their results' dtypes differ between operations and backends.
    case = cases.generate(op, 1, dtype="uint8", ranks=(1,))
    arrays = [keras.ops.convert_to_tensor(array) for array in case.arrays]
    inputs = [keras.Input(batch_shape=tuple(x.shape), dtype=x.dtype) for x in arrays]
    input_for = dict(zip(map(id, case.arrays), inputs))
    symbolic = cases.results(case.run(tr, lambda x: input_for[id(x)]))
    function = keras.Function(inputs, list(symbolic))
    if BACKEND == "jax":
        import jax

        function = jax.jit(function.call)  # Quicker than compiling each primitive by itself.
    computed = tuple(function(arrays))
    case.check(computed, lambda y: to_numpy(y).astype("float32"), dtype=False, atol=1e-5)
    for spec, y in zip(symbolic, computed, strict=True):
        assert spec.shape == tuple(y.shape), case
        assert spec.dtype == keras.backend.standardize_dtype(y.dtype), case


def test_a_model_keeps_a_footprint_and_a_dtype(tmp_path):
    settings = {"layout": "NHWC", "padding": "same", "pad_mode": ("ignore", "wrap")}
    settings |= {"window": np.tri(3), "reduction": "median", "dtype": np.int16}
    x, values = keras.Input((5, 6, 2)), 2 * images(2, 5, 6, 2)
    keras.Model(x, tr.reduce(x, **settings)).save(tmp_path / "model.keras")
    y = keras.saving.load_model(tmp_path / "model.keras").predict_on_batch(values)
    assert_array_equal(y, reference.reduce(values, **settings), strict=True)


class Upsample(keras.Layer):
    """A user's layer: it holds variables, and leaves its output shape for Keras to work out."""

    def build(self, shape):
        start = keras.initializers.RandomNormal(seed=0)
        self.kernel = self.add_weight((3, 3, 2, shape[-1]), start)
        self.bias = self.add_weight((2,), start)

    def call(self, x):
        settings = {"layout": "NHWC", "stride": 2, "padding": "same"}
        return tr.conv_transpose(x, self.kernel, bias=self.bias, **settings)


def upsampling_model():
    x = keras.Input((None, 4, 2))
    return keras.Model(x, tr.avg_pool(Upsample()(x), 2, layout="NHWC"))


def test_variables_serve_as_kernels():
    model, x = upsampling_model(), images(2, 3, 4, 2)
    assert model.output_shape == (None, None, 4, 2)
    kernel, bias = model.get_weights()
    y = reference.conv_transpose(x, kernel, layout="NHWC", stride=2, padding="same", bias=bias)
    assert_allclose(model.predict_on_batch(x), reference.avg_pool(y, 2, layout="NHWC"), atol=1e-5)
    largest = tr.adaptive_max_pool(model.weights[0], 1, layout="HWXY")
    assert keras.ops.is_tensor(largest)
    assert to_numpy(largest).item() == kernel.max()


def test_sizes_may_come_from_a_tensors_shape():
    def cut_and_fold(x):
        size = keras.ops.shape(x)[1:2]
        cut = tr.patches(x, 2, layout="NWC")
        return tr.fold(cut, 2, layout="NWC", output_size=size, reduce="mean")

    x = keras.Input((None, 2))
    model = keras.Model(x, keras.layers.Lambda(cut_and_fold, output_shape=(None, 2))(x))
    assert_allclose(model.predict_on_batch(images(2, 5, 2)), images(2, 5, 2))


def test_a_constant_input_with_a_symbolic_kernel():
    kernel, x = keras.Input(batch_shape=(2,)), images(5)
    function = keras.Function(kernel, tr.conv(x, kernel, layout="W"))
    y = function(keras.ops.convert_to_tensor(images(2)))
    assert_allclose(to_numpy(y), np.correlate(x, images(2)))


def test_settings_are_copied():
    x, window = keras.Input((6,)), [2]
    model = keras.Model(x, tr.max_pool(x, window, layout="NW"))
    window[0] = 3
    assert model(images(1, 6)).shape[1] == 3


@pytest.mark.parametrize("symbolic", [False, True])
def test_uniform_gives_a_tensor_of_the_backend(symbolic):
    like = keras.Input((2,)) if symbolic else keras.Variable(images(2))
    values = tr.random.uniform((2, 3), seed=1, like=like)
    assert keras.ops.is_tensor(values)
    assert_array_equal(to_numpy(values), tr.random.uniform((2, 3), seed=1))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: tr.max_pool(x, 9, layout="NWC"), ValueError, "axis W"),
        (lambda x: tr.conv(x, np.ones((2, 3, 1)), layout="NWC"), ValueError, "3 input channels"),
        (lambda x: tr.patches(x, 2, layout="NWC", pad_value="a"), TypeError, "pad_value='a'"),
        (lambda x: tr.lp_pool(x, 2, layout="NWC", p=0), ValueError, "p=0"),
        (lambda x: tr.avg_pool(x, 2, layout="NWC", quantize=8), TypeError, "quantize=8"),
        (lambda x: tr.max_unpool(x, x, layout="NWC", output_size=8), TypeError, "indices has"),
        (lambda x: tr.max_pool(x, 2), TypeError, "layout"),
        (lambda x: tr.transforms.vjp(abs, x), TypeError, "symbolic KerasTensor"),
    ],
)
def test_bad_calls_are_refused_while_the_model_is_built(call, error, message):
    with pytest.raises(error, match=message):
        call(keras.Input((4, 2)))


def test_sparse_tensors_are_refused():
    with pytest.raises(TypeError, match="x is a sparse tensor"):
        tr.max_pool(keras.KerasTensor((2, 4), sparse=True), 2, layout="NW")


def test_curvature_refuses_a_symbolic_tensor_by_name():
    with pytest.raises(TypeError, match="x is a symbolic KerasTensor"):
        tr.curvature.input_factor(keras.Input((8, 3)), 3, layout="NWC")


@pytest.mark.parametrize("activation", reference.ACTIVATIONS, ids=str)
def test_a_prepared_step_takes_variables_and_symbolic_tensors(activation):
    x, settings = images(2, 5, 4, 2) / 8, {"layout": "NHWC", "padding": "same"}
    expected = reference.activate(reference.conv(x, KERNEL, **settings) + x, activation)
    step = tr.prepare(tr.conv, keras.Variable(KERNEL), activation=activation, **settings)
    inputs = keras.Input((None, None, 2))
    model = keras.Model(inputs, step(inputs, residual=inputs))
    assert not model.weights
    assert_allclose(model.predict_on_batch(x), expected, 1e-5, 1e-5)
    assert_allclose(to_numpy(step(keras.Variable(x), residual=x)), expected, 1e-5, 1e-5)


def test_a_model_with_filters_saves_and_loads(tmp_path):
    def filters(ops, x):
        y = ops.conv_separable(x, [np.array([0.5, 1], "f4"), None], layout="NHWC", dtype=np.int32)
        return ops.conv(y, KERNEL, layout="NHWC", dtype="uint8")

    x, data = keras.Input((None, 6, 2)), images(2, 7, 6, 2)
    model = keras.Model(x, filters(tr, x))
    assert (model.output.shape, model.output.dtype) == ((None, None, 4, 2), "uint8")
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(loaded.predict_on_batch(data), filters(reference, data))


def test_cover_and_weights_on_symbolic_tensors_and_in_a_saved_layer(tmp_path):
    from transom.layers.keras import Fold

    settings, weights = {"layout": "NW", "stride": 3, "cover": "shift"}, np.array([1.0, 3, 4, 2])
    x, learnt = keras.Input((6,)), keras.Input((4,), batch_size=1)
    patches = tr.patches(x, 4, **settings)
    settings["output_size"] = 6
    results = [tr.fold(patches, 4, weights=w, **settings) for w in (weights, learnt[0])]
    results.append(Fold(4, weights=weights, **settings)(patches))
    assert [y.shape for y in (patches, *results)] == [(None, 2, 4), *[(None, 6)] * 3]
    keras.Model([x, learnt], results).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    for y in model.predict_on_batch([np.arange(1, 7, dtype="float32")[None], weights[None]]):
        assert y.tolist() == [[1, 6, 15, 20, 20, 12]]


def test_uniform_takes_the_next_seed_of_a_generator():
    generator = keras.random.SeedGenerator(7)
    for step in range(2):
        expected = tr.random.uniform(3, seed=(7, step))
        assert_array_equal(tr.random.uniform(3, seed=generator, dtype=None), expected, strict=True)
