"""`random.uniform`, against NumPy's generator and the dtypes' own rounding."""

import random

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.namespaces import load, normal
from transom.random import uniform

DTYPES = ["float16", "bfloat16", "float32", "float64"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-3, 0.5), (-(2.0**-20), 2.0**-15)])
def test_values_are_numpys_draws_rounded(dtype, low, high):
    exact = low + (high - low) * np.random.default_rng(2**70).random((70, 1000))
    actual = uniform((70, 1000), low, high, seed=2**70, dtype=dtype)
    assert actual.dtype == dtype
    top = np.nextafter(actual.dtype.type(high), actual.dtype.type(low))
    # ml_dtypes rounds twice, through float32, which differs once in 2**16 values.
    assert np.sum(actual != np.minimum(exact.astype(dtype), top)) <= 3 * (dtype == "bfloat16")


def test_values_never_change():
    expected = [0.7739560485559633, 0.4388784397520523, 0.8585979199113825]
    assert uniform(3, seed=42, dtype="float64").tolist() == expected


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("start", [1, -1, 0.1, -300.7])
def test_values_stay_in_the_range_however_the_bounds_round(dtype, start):
    step = abs(start) * float(ml_dtypes.finfo(dtype).eps)
    for high in start + 2.3 * step, start + 2.8 * step, start + 4 * step:
        values = uniform(500, start, high, seed=0, dtype=dtype)
        assert start <= float(values.min()) <= float(values.max()) < high
        assert values.max() < values.dtype.type(high)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_widest_range_is_finite(dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    values = uniform(999, -largest, largest, seed=0, dtype=dtype).astype("float64") / largest
    assert -1 <= values.min() < -0.9 and 0.9 < values.max() < 1


@pytest.mark.parametrize("shape", [(), (0, 2), [2, np.int64(3)], 4])
def test_every_library_gets_the_same_values(lib, shape):
    values = uniform(shape, -1, 2, seed=5, like=lib.array(np.arange(2)))
    assert isinstance(values, lib.kind)
    assert_array_equal(lib.numpy(values), uniform(shape, -1, 2, seed=5), strict=True)
    assert values.shape == np.empty(shape).shape


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_by_the_librarys_own_dtype(framework, dtype):
    own = getattr(framework.xp, dtype)
    values = uniform(9999, seed=1, dtype=own, like=framework.array(normal(1)))
    assert values.dtype == own
    wide = values.float() if framework.name == "torch" else values
    assert_array_equal(np.float32(wide), np.float32(uniform(9999, seed=1, dtype=dtype)))
    assert np.float32(wide).max() < 1


def test_under_tracing_they_are_a_constant(framework):
    traced = framework.trace(lambda x: x + uniform(x.shape, -1, 1, seed=3, like=x))
    actual = framework.numpy(traced(framework.array(normal(3))))
    assert_array_equal(actual, normal(3) + uniform(3, -1, 1, seed=3))


def test_torch_compile_follows_changing_arguments():
    torch = load("torch").xp

    def noisy(x, high, seed):
        return x + uniform(x.shape, 0, high, seed=seed, like=x), uniform(2, seed=9, like=x)

    compiled = torch.compile(noisy, fullgraph=True, dynamic=True, backend="eager")
    for size, high, seed in (3, 1.5, 2), (4, 2.5, 3), (3, 1.5, 2):
        first, second = compiled(torch.zeros(size), high, seed)
        assert_array_equal(first, uniform(size, 0, high, seed=seed))
        assert_array_equal(second, uniform(2, seed=9))


def test_like_gives_the_device():
    assert uniform(2, seed=0, like=load("torch").xp.ones(1, device="meta")).is_meta


def test_like_gives_the_device_in_jax():
    import jax
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    sharded = NamedSharding(Mesh(jax.devices(), ["batch"]), PartitionSpec("batch"))
    for place in jax.devices()[1], sharded:
        like = jax.device_put(normal(4), place)
        values = uniform(3, seed=0, like=like)
        assert values.devices() == like.devices()
        assert_array_equal(values, uniform(3, seed=0))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_openvino_gets_a_node(dtype):
    import openvino as ov
    import openvino.opset14 as ops

    x = ops.parameter([2, 3], np.float32)
    noise = uniform((2, 3), seed=0, dtype=dtype, like=x)
    model = ov.Model([ops.add(x, ops.convert(noise, "f32"))], [x])
    compiled = ov.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    actual = compiled(np.zeros((2, 3), "float32"))[0]
    assert_array_equal(actual, np.float32(uniform((2, 3), seed=0, dtype=dtype)))


def test_a_pair_of_integers_is_a_seed(lib):
    expected = np.random.default_rng([3, 4]).random(5)
    for pair in (3, 4), [np.int32(3), 4], lib.array(np.array([3, 4], "int32")):
        assert_array_equal(uniform(5, seed=pair, dtype="float64"), expected)


def test_no_seed_follows_pythons_generator():
    random.seed(0)
    first, second = uniform(5, dtype=None), uniform(5, seed=None)
    random.seed(0)
    assert_array_equal(uniform(5), first, strict=True)
    assert (first != second).all()


def test_a_trace_cannot_draw_anew():
    import jax

    with pytest.warns(UserWarning, match="draws once"):
        jax.eval_shape(lambda x: uniform(2, like=x), normal(1))
    with pytest.raises(TypeError, match="seed is being traced"):
        jax.eval_shape(lambda seed: uniform(2, seed=seed), np.array([3, 4]))


def test_float64_is_not_silently_narrowed():
    with pytest.raises(ValueError, match="not available in JAX"):
        uniform(2, seed=0, dtype="float64", like=load("jax").array(1.0))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"shape": (2, -1)}, ValueError, "shape="),
        ({"shape": (None, 2)}, TypeError, "shape="),
        ({"seed": 1.5}, TypeError, "seed=1.5"),
        ({"seed": (1, 2, 3)}, TypeError, "a pair"),
        ({"seed": (1, -2)}, ValueError, "is negative"),
        ({"seed": -1}, ValueError, "seed=-1"),
        ({"dtype": "int32"}, ValueError, "dtype='int32'"),
        ({"minval": 1}, ValueError, "not below maxval"),
        ({"minval": "0"}, TypeError, "minval='0'"),
        ({"minval": np.nan}, ValueError, "minval=nan"),
        ({"maxval": 1e5, "dtype": "float16"}, ValueError, "whose largest is 65504"),
        ({"minval": 0.9999, "dtype": "bfloat16"}, ValueError, "has no value"),
        ({"like": "torch"}, TypeError, "like='torch'"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=message):
        uniform(**{"shape": 2, "seed": 0} | change)
