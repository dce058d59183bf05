"""Calls to make on both Keras 2's backend and ours.

A case is a function of `K` and some tensors, with their values. Floating ones are differentiated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np


@dataclass
class Case:
    run: Callable
    arrays: tuple
    gradient: bool
    tolerance: float


CASES = {}
rng = np.random.default_rng(0)


def case(name, run, *arrays, gradient=True, tolerance=2e-5):
    """Add a case. Its name starts with that of the function that it is for."""
    number = sum(key.rpartition("-")[0] == name for key in CASES)
    gradient = gradient and any(x.dtype.kind == "f" for x in arrays)
    CASES[f"{name}-{number}"] = Case(run, arrays, gradient, tolerance)


def call(name, *arguments, gradient=True, tolerance=2e-5, **settings):
    """A plain call, whose leading NumPy arguments are the tensors."""
    arrays = [x for x in arguments if isinstance(x, np.ndarray)]

    def run(K, *tensors):
        return getattr(K, name)(*tensors, *arguments[len(arrays) :], **settings)

    case(name, run, *arrays, gradient=gradient, tolerance=tolerance)


def cotangent(shape):
    """Uneven weights, so that a gradient which lands on the wrong element shows."""
    return np.cos(np.arange(np.prod(shape, dtype=int), dtype="float32")).reshape(shape)


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


def floats(values):
    return np.array(values, "float32")


def ints(values):
    return np.array(values, "int32")


def probabilities(*shape):
    return rng.dirichlet(np.ones(shape[-1]), shape[:-1]).astype("float32")


X, CUBE = normal(3, 4), normal(2, 3, 4)
CORNERS = floats([[-7, -2.5, -1, -0.5], [0, 0.5, 1, 1.5], [2, 2.5, 6, 30]])
WHOLE = ints([[1, 2, 0, -4], [-3, -4, 2, 0], [5, 5, 1, 2]])

# Elementwise

for name in ["abs", "square", "sin", "cos", "sign", "round", "tanh", "sigmoid", "softplus"]:
    call(name, CORNERS)
for name in ["softsign", "softmax", "elu", "relu", "zeros_like", "ones_like"]:
    call(name, CORNERS)
call("hard_sigmoid", X * 3)
call("exp", X)
call("log", abs(X))
call("sqrt", X)
call("abs", WHOLE)
call("elu", CORNERS, 0.3)
call("softmax", CUBE, axis=1)
call("relu", CORNERS, alpha=0.2)
call("relu", CORNERS, max_value=6)
call("relu", CORNERS, alpha=0.1, max_value=2.0)
call("relu", CORNERS, alpha=0.1, max_value=2.5, threshold=1.0)
call("relu", CORNERS, threshold=-1.0)
call("pow", X, 2)
call("pow", abs(X), normal(4))
call("pow", WHOLE, 3)
call("clip", CORNERS, -1, 2)
call("clip", CORNERS, None, 1.0)
call("clip", CORNERS, 0.0, None)
call("clip", X, 0.5, -0.5)
call("clip", X, -abs(normal(4)), abs(normal(4)))
call("clip", WHOLE, 0, 2)
for name in ["maximum", "minimum"]:
    call(name, CORNERS, floats([0, 0.5, -1, 3]))
    call(name, floats([[np.nan, 1, 2]]), floats([[0, np.nan, 2]]), gradient=False)
case("maximum", lambda K, x: K.maximum(0.0, x), CORNERS)
case("maximum", lambda K, x: K.maximum(x, np.linspace(0, 1, 4)), X)
for name in ["equal", "not_equal", "greater", "greater_equal", "less", "less_equal"]:
    call(name, CORNERS, floats([0, 0.5, -1, 3]), gradient=False)

# Reductions

for name in ["sum", "prod", "mean", "var", "std", "max", "min", "logsumexp"]:
    call(name, X)
    call(name, CUBE, axis=[0, -1], keepdims=True)
for name in ["sum", "mean", "max", "any", "all", "argmax", "argmin", "cumsum"]:
    call(name, WHOLE, axis=1)
for name in ["any", "all", "argmax", "argmin"]:
    call(name, CORNERS, gradient=False)
call("max", WHOLE.astype("float32"), -1)
call("sum", X, axis=[])
call("sum", abs(WHOLE).astype("uint8"), 0)
call("mean", WHOLE > 0)
call("var", WHOLE > 0, 0)
call("mean", X.astype("float16"), 1, gradient=False, tolerance=1e-3)
call("cumsum", X)
call("cumprod", X)
call("cumprod", CUBE, -1)
call("l2_normalize", X)
call("l2_normalize", X * floats([[1], [0], [1]]), axis=1)
call(
    "in_top_k",
    floats([[1, 2, 2, 3], [4, 3, 2, 1], [1, np.inf, 0, 0]]),
    ints([1, 2, 1]),
    2,
    gradient=False,
)
call("in_top_k", X, ints([0, 9, 3]), 4, gradient=False)

# Making and rearranging

for bounds in [(5,), (-3,), (2, 9, 3), (5, 0, -2), (0.5, 3, 0.75)]:
    call("arange", *bounds)
call("arange", 0, 1, 0.25, dtype="float32")
case("arange", lambda K, x: K.arange(K.shape(x)[0], dtype="float32"), X, gradient=False)
call("constant", [[1, 2], [3, 4]])
call("constant", 7, "int32", (2, 3))
call("constant", [1, 2, 3, 4], shape=(2, 2))
call("zeros", (2, 3))
call("ones", (2,), "int32")
call("eye", 3)
call("variable", [[1, 2]])
call("zeros_like", X, "int32", gradient=False)
call("one_hot", ints([[0, 2], [-1, 3]]), 3)
call("cast", CORNERS, "int32", gradient=False)
call("cast", CORNERS, "bool", gradient=False)
call("cast_to_floatx", WHOLE)
call("shape", CUBE, gradient=False)
call("identity", X)
call("to_dense", X)
call("stop_gradient", X)
case("stop_gradient", lambda K, x: x * list(K.stop_gradient([x, x]))[1], X)
for name in ["flatten", "batch_flatten", "transpose", "expand_dims", "temporal_padding"]:
    call(name, CUBE)
call("batch_flatten", normal(3))
call("reshape", CUBE, (-1, 6))
call("squeeze", normal(2, 1, 3), 1)
call("permute_dimensions", CUBE, (2, 0, 1))
call("reverse", CUBE, 1)
call("reverse", CUBE, [0, -1])
call("gather", X, ints([[2, 0], [2, 1]]))
call("tile", X, [2, 3])
call("tile", normal(3), 2)
call("repeat", X, 2)
call("repeat_elements", CUBE, 2, 0)
call("repeat_elements", CUBE, 3, -1)
call("temporal_padding", CUBE, (2, 0))
call("spatial_2d_padding", normal(1, 2, 3, 2))
call("spatial_2d_padding", normal(1, 2, 3, 2), ((0, 1), (2, 0)), "channels_first")
call("spatial_3d_padding", normal(1, 2, 1, 3, 2), ((0, 1), (2, 0), (1, 1)))
case("concatenate", lambda K, x, y: K.concatenate([x, y]), X, normal(3, 2))
case("concatenate", lambda K, x: K.concatenate([x, K.constant(X)], 1), X)
case("stack", lambda K, x, y: K.stack([x, y], 1), X, CORNERS)

# Shapes that are computed when the model runs

case("shape", lambda K, x: K.reshape(x, (K.shape(x)[0] * K.shape(x)[1], 4)), CUBE)
case("shape", lambda K, x: K.reshape(x, K.stack([-1, K.prod(K.shape(x)[1:])])), CUBE)
case("shape", lambda K, x: K.reshape(x, K.concatenate([K.shape(x)[:-1], [2, 2]], 0)), CUBE)
case("shape", lambda K, x: K.reshape(K.flatten(x), K.shape(x)), CUBE)
case("shape", lambda K, x: K.tile(x[:1, :], [K.shape(x)[0] + 1, 1]), X)
case("shape", lambda K, x: K.sum(x) / K.cast(K.shape(x)[0], "float32"), X)
case("shape", lambda K, x: x + K.ones((K.shape(x)[0], 4)), X)
case("shape", lambda K, x: K.reshape(x, K.shape(x)[::-1]), X)
case("shape", lambda K, x: x[..., :2] / K.cast(K.shape(x)[1:] * 2, "float32")[::-1], CUBE)

# Products

for left, right in [
    ((3, 4), (4, 2)),
    ((2, 3, 4), (4, 2)),
    ((2, 3, 4), (2, 3, 4, 2)),
    ((4,), (2, 4, 3)),
]:
    call("dot", normal(*left), normal(*right))
for left, right, axes in [
    ((2, 3), (2, 3), None),
    ((2, 3), (2, 3, 4), None),
    ((2, 4, 3), (2, 3), None),
    ((2, 3, 4), (2, 4, 5), None),
    ((2, 3, 4), (2, 3, 5), 1),
    ((2, 3, 1), (2, 5, 3), (1, 2)),
    ((2, 3, 4, 2), (2, 3, 2, 5), None),
    ((2, 3, 4, 2), (2, 5, 2, 1, 4), [-2, -1]),
]:
    call("batch_dot", normal(*left), normal(*right), axes)
call("bias_add", CUBE, normal(4))
call("bias_add", CUBE, normal(3, 4))
call("bias_add", CUBE, normal(3), "channels_first")
call("bias_add", CUBE, normal(4, 3), "channels_first")

# Normalisation

IMAGES = normal(2, 5, 6, 4)
call("batch_normalization", IMAGES, normal(4), abs(normal(4)), normal(4), normal(4))
call("batch_normalization", CUBE, normal(3, 1), abs(normal(3, 1)), None, None, 1, 0.1)
for x, axes, size in [
    (IMAGES, [0, 1, 2], 4),
    (IMAGES, [0, 2, 3], 5),
    (X, [0], 4),
    (CUBE, [0, 2], 3),
]:
    # The fused kernel of Keras 2 gives its mean and variance no gradient.
    call(
        "normalize_batch_in_training",
        x,
        normal(size),
        normal(size),
        axes,
        gradient=size != 4 or x is X,
    )
case(
    "normalize_batch_in_training",
    lambda K, x: K.normalize_batch_in_training(x, None, None, [0, 1, 2])[0],
    IMAGES,
)

# Losses

P, HOT = probabilities(3, 4), np.eye(4, dtype="float32")[[1, 0, 3]]
SURE = floats([[0, 1, 0, 0], [0, 0, 1, 0], [0.5, 0, 0, 0.5]])
for name in [
    "binary_crossentropy",
    "binary_focal_crossentropy",
    "categorical_crossentropy",
    "categorical_focal_crossentropy",
]:
    call(name, HOT, P * 0.9)
    call(name, HOT, SURE, gradient=False)
    call(name, P, CORNERS, from_logits=True)
call("binary_focal_crossentropy", HOT, P, True, 0.3, 1.5)
call("categorical_crossentropy", HOT, P, axis=0)
call("categorical_focal_crossentropy", HOT, P, [0.1, 0.2, 0.3, 0.4], 1.5)
case("binary_crossentropy", lambda K, x: K.binary_crossentropy(HOT, K.sigmoid(x * 9)), CORNERS)
case(
    "categorical_crossentropy",
    lambda K, y, x: K.categorical_crossentropy(y, K.softmax(x * 9)),
    HOT,
    CORNERS,
)
call("sparse_categorical_crossentropy", ints([1, 0, 3]), SURE, gradient=False)
call("sparse_categorical_crossentropy", ints([[1], [0], [3]]), P)
call("sparse_categorical_crossentropy", ints([[1, 0, 2, 2]] * 2), CUBE, True, 1)
call("sparse_categorical_crossentropy", ints([[1, -1, 3], [-1, 0, 2]]), CUBE, True, ignore_class=-1)

# Windows

KERNEL, VOLUMES = normal(3, 2, 4, 3), normal(1, 4, 3, 5, 2)
call("conv1d", normal(2, 7, 3), normal(3, 3, 2), 2, "same")
call("conv1d", normal(2, 7, 3), normal(3, 3, 2), padding="causal", dilation_rate=2)
call("conv1d", normal(2, 3, 7), normal(2, 3, 2), data_format="channels_first")
call("conv2d", IMAGES, KERNEL)
call("conv2d", IMAGES, KERNEL, padding="same", dilation_rate=(2, 1))
call("conv2d", normal(2, 4, 5, 6), KERNEL, (2, 2), "same", "channels_first")
call("conv2d", IMAGES, normal(2, 2, 2, 6), gradient=False)
call("conv3d", VOLUMES, normal(2, 2, 3, 2, 3), (1, 2, 2), "same")
call("depthwise_conv2d", IMAGES, KERNEL, (2, 2), "same")
call("depthwise_conv2d", normal(2, 4, 5, 6), KERNEL, data_format="channels_first")
call("separable_conv2d", IMAGES, KERNEL, normal(1, 1, 12, 2), dilation_rate=(2, 2))
call("conv2d_transpose", normal(2, 3, 3, 3), KERNEL, (2, 5, 6, 4), (2, 2), "same")
call(
    "conv2d_transpose", normal(2, 3, 2, 3), KERNEL, (2, 4, 6, 7), (2, 2), "valid", "channels_first"
)
call("conv2d_transpose", normal(2, 3, 3, 3), KERNEL, (2, 7, 5, 4), dilation_rate=(2, 2))
case(
    "conv2d_transpose",
    lambda K, x, w: K.conv2d_transpose(
        x, w, K.stack([K.shape(x)[0], K.shape(x)[1] * 2, 6, 4]), (2, 2), "same"
    ),
    normal(2, 3, 3, 3),
    KERNEL,
)
call("conv3d_transpose", VOLUMES, normal(2, 2, 3, 3, 2), (1, 4, 6, 9, 3), (1, 2, 2), "same")
call("local_conv", VOLUMES, normal(8, 24, 2), (2, 2, 3), (2, 1, 2), (2, 2, 2))
call("pool2d", IMAGES, (2, 3))
call("pool2d", IMAGES, (3, 3), (2, 2), "same", "channels_first", "avg")
call("pool3d", VOLUMES, (2, 2, 2), (2, 1, 2), "same")
call("pool3d", VOLUMES, (2, 1, 2), pool_mode="avg")
call("local_conv1d", normal(2, 7, 3), normal(3, 9, 2), (3,), (2,))
call("local_conv1d", normal(2, 3, 7), normal(3, 9, 2), (3,), (2,), "channels_first")
call("local_conv2d", IMAGES, normal(8, 24, 2), (2, 3), (1, 2), (4, 2))
call("local_conv2d", IMAGES, normal(6, 30, 2), (2, 3), (2, 1), (3, 2), "channels_first")
for method in [
    "nearest",
    "area",
    "bilinear",
    "bicubic",
    "gaussian",
    "lanczos3",
    "lanczos5",
    "mitchellcubic",
]:
    call("resize_images", IMAGES, 2, 3, "channels_last", method, gradient=method != "area")
call("resize_images", IMAGES, 1, 4, "channels_first", "bilinear")
call("resize_images", abs(IMAGES * 50).astype("uint8"), 2, 2, "channels_last", "bilinear")
call("resize_volumes", VOLUMES, 2, 1, 3, "channels_last")
call("resize_volumes", VOLUMES, 1, 2, 2, "channels_first")

# Branches and loops

call("switch", np.array([True, False, False, True]), X, CORNERS)
call("switch", WHOLE[:2, :3] > 0, CUBE, normal(2, 3, 4))
call("switch", WHOLE, X, CORNERS)
for sign in (1, -1):
    case(
        "switch",
        lambda K, x: K.switch(K.sum(x) > 0, lambda: K.square(x), lambda: -x),
        sign * abs(X),
    )
case("switch", lambda K, x: K.switch(K.greater(x, 0), lambda: x * 2, K.zeros_like(x)), X)
for training in (None, True, 0):
    call("in_train_phase", X, CORNERS, training)
    call("in_test_phase", X, CORNERS, training)
case("in_train_phase", lambda K, x, flag: K.in_train_phase(lambda: x * 2, x, K.any(flag)), X, WHOLE)
case("map_fn", lambda K, x: K.map_fn(lambda row: K.sum(row * row, 0), x), CUBE)
case("map_fn", lambda K, x, y: K.map_fn(lambda p: p[0] * p[1], (x, y), dtype="float32"), X, CORNERS)
for name in ["foldl", "foldr"]:
    case(name, lambda K, x, name=name: getattr(K, name)(lambda a, b: a * 0.5 + b, x), X)
    case(
        name,
        lambda K, x, y, name=name: getattr(K, name)(lambda a, b: a * b + 1, x, y),
        X[:1],
        normal(4),
    )

SEQUENCES, STATE, WEIGHTS = normal(3, 4, 2), normal(3, 5), normal(2, 5)
MASK = np.array([[1, 1, 0, 1], [0, 1, 1, 0], [1, 0, 0, 0]], bool)


def recurrence(**settings):
    def run(K, x, state, weights, mask):
        def step(item, states):
            hidden, weights = states
            hidden = K.tanh(K.dot(item, weights) + hidden)
            return hidden[:, :3] * 2, [hidden]

        extra = {settings.get("given", "mask"): mask} if settings.get("given", True) else {}
        options = {key: value for key, value in settings.items() if key != "given"}
        return K.rnn(step, x, [state], constants=[weights], **extra, **options)

    return run


for backwards, unroll, zero in product([False, True], repeat=3):
    options = {"go_backwards": backwards, "unroll": unroll, "zero_output_for_mask": zero}
    case("rnn", recurrence(**options), SEQUENCES, STATE, WEIGHTS, MASK)
case("rnn", recurrence(given=None, input_length=4), SEQUENCES, STATE, WEIGHTS, MASK)
case("rnn", recurrence(return_all_outputs=False), SEQUENCES, STATE, WEIGHTS, ints(MASK[..., None]))
case("rnn", recurrence(time_major=True), SEQUENCES.swapaxes(0, 1), STATE, WEIGHTS, MASK.T)
case("rnn", recurrence(given=None), SEQUENCES[:, :1], STATE, WEIGHTS, MASK)
for backwards in (False, True):
    run = recurrence(given="input_length", go_backwards=backwards)
    case("rnn", run, SEQUENCES, STATE, WEIGHTS, ints([2, 3, 1]))


def nested_recurrence(K, x, y, mask):
    def step(item, states):
        ((total, last),) = states
        total = total + item["a"]
        return {"sum": total, "outer": item["b"] * K.expand_dims(last)}, [(total, item["a"])]

    start = K.zeros_like(x[:, 0])
    return K.rnn(step, {"a": x, "b": y}, [(start, start + 1)], mask=mask)


case("rnn", nested_recurrence, SEQUENCES, normal(3, 4, 2, 3), MASK)
case(
    "rnn",
    lambda K, x, mask: K.rnn(lambda item, _: (item * 2, []), x, [], mask=mask),
    SEQUENCES,
    MASK,
)

# CTC

FRAMES = probabilities(4, 7, 4)
LABELS = ints([[0, 1, 1], [2, 0, -1], [1, 3, 3], [2, 2, 2]])
call(
    "ctc_batch_cost",
    LABELS,
    FRAMES,
    ints([[7], [4], [6], [5]]),
    ints([[3], [2], [3], [3]]),
    tolerance=1e-4,
)
call(
    "ctc_batch_cost",
    LABELS,
    FRAMES * 3,
    ints([[3], [2], [1], [4]]),
    ints([[3], [2], [1], [3]]),
    gradient=False,
)
call("ctc_decode", FRAMES, ints([7, 4, 1, 6]), gradient=False)
call("ctc_decode", FRAMES, ints([7, 4, 2, 6]), False, top_paths=3, gradient=False)
for width in (1, 2, 5):
    call(
        "ctc_decode",
        probabilities(24, 12, 5),
        np.full(24, 12, "int32"),
        False,
        width,
        width,
        gradient=False,
    )
