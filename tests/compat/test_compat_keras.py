"""`compat.keras` against `keras.ops` and Keras's backend helpers."""

import itertools

import keras
import numpy as np
import pytest
import torch
from keras import ops
from keras.src.backend.common import backend_utils

from tests.libraries import each_library
from tests.porting.real import keras as real
from tests.porting.sweep import OPERATIONS, Draw, accepted, assert_same, calls
from transom.compat import keras as compat

#: Window, stride, padding, output padding and dilation.
TRANSPOSED = list(
    itertools.product(range(1, 6), range(1, 5), ["valid", "same"], [None, 0, 1, 2, 3], range(1, 4))
)


@each_library
@pytest.mark.parametrize("op", OPERATIONS)
def test_sweep(lib, op):
    for call, expected in calls("keras", op, 12):
        function = getattr(compat, real.name(call))
        x, *kernel = map(lib.asarray, call.arrays)
        assert_same(lib.to_numpy(function(x, *kernel, **call.settings)), expected, call)
        first = lib.asarray(np.moveaxis(call.x, -1, 1))
        result = function(first, *kernel, data_format="channels_first", **call.settings)
        assert_same(np.moveaxis(lib.to_numpy(result), 1, -1), expected, call)
        if op == "patches":
            assert_same(lib.to_numpy(function(x[0, ...], **call.settings)), expected[0], call)


def draw_arguments(name, d):
    d.start([1, 2] if "conv" in name else [2] if "fold" in name else [1, 2, 3])
    d.sizes = [n + 2 for n in d.sizes]
    if "adaptive" in name:
        return d.image(2, False), d.each(2, 3)
    if "conv" in name:
        kernels = [d.array(*d.window, 3, d.groups), d.array(*[1] * d.rank, 3 * d.groups, 2)]
        rest = d.stride[0], d.choice(["same", "valid"]), None, d.dilation
        return d.image(3, False), *kernels[: 1 + ("separable" in name)], *rest
    args = d.image(2, True), d.window, d.dilation, d.each(0, 2), d.stride
    return args if name == "unfold" else (np.array(ops.unfold(*args)), tuple(d.sizes), *args[1:])


@pytest.mark.parametrize(
    "name",
    [
        "depthwise_conv",
        "separable_conv",
        "adaptive_average_pool",
        "adaptive_max_pool",
        "unfold",
        "fold",
    ],
)
def test_sweep_of_the_rest(name):
    def attempt(d):
        args = draw_arguments(name, d)
        tensors = [real.asarray(a) if isinstance(a, np.ndarray) else a for a in args]
        return args, ops.convert_to_numpy(getattr(ops, name)(*tensors))

    for args, expected in accepted(name, 5, attempt):
        assert_same(getattr(compat, name)(*args), expected, args[-4:])


def test_the_default_data_format_is_that_of_keras():
    x = Draw(0).array(1, 2, 6)
    keras.config.set_image_data_format("channels_first")
    try:
        assert compat.max_pool(x, 2).shape == (1, 2, 3)
    finally:
        keras.config.set_image_data_format("channels_last")


def test_symbolic_tensors_and_variables():
    d = Draw(0)
    x, kernel = d.array(2, 7, 6, 3), d.array(3, 3, 3, 2)
    variable = keras.Variable(kernel)
    inputs = keras.Input((None, None, 3))
    outputs = compat.average_pool(compat.depthwise_conv(inputs, kernel, 2, "same"), 2, 1, "same")
    expected = ops.depthwise_conv(x, kernel, 2, "same")
    assert_same(keras.Model(inputs, outputs)(x), ops.average_pool(expected, 2, 1, "same"))
    assert_same(compat.depthwise_conv(real.asarray(x), variable, 2, "same"), expected)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_output_shape_and_jax_padding(data_format):
    for k, s, padding, extra, d in TRANSPOSED:
        args = (None, 5, None, 6, 7), (k, 2, 3), 8, (s, 1, 2), padding, extra, data_format, d
        name = "compute_conv_transpose_output_shape"
        assert getattr(compat, name)(*args) == getattr(backend_utils, name)(*args)
        args = (1, 5, None, 3), (k, 2, 4, 3), s, padding, extra, (d, 1)
        name = "compute_conv_transpose_padding_args_for_jax"
        assert getattr(compat, name)(*args) == getattr(backend_utils, name)(*args)


def test_torch_padding_is_exact_or_refused_only_where_none_is():
    draw, refused = Draw(0), 0
    x = draw.array(1, 6, 1)
    for k, s, padding, extra, d in TRANSPOSED:
        kernel = np.arange(1, k + 1, dtype="float32").reshape(k, 1, 1)
        expected = compat.conv_transpose(x, kernel, s, padding, extra, None, d).ravel()

        def is_exact(p, more, tensors=(x, kernel), s=s, d=d, expected=expected):
            flat = [torch.tensor(array).reshape(1, 1, -1) for array in tensors]
            result = torch.conv_transpose1d(*flat, None, s, p, more, 1, d)
            return np.array_equal(result.ravel(), expected)

        args = x.shape, kernel.shape, s, padding, extra, d
        try:
            found = compat.compute_conv_transpose_padding_args_for_torch(*args)
        except ValueError as error:
            assert "translate" in str(error)
            refused, full = refused + 1, 5 * s + (k - 1) * d + 1
            for more in range(max(s, d)):
                p = (full + more - len(expected)) // 2
                assert p < 0 or not is_exact(p, more), args
        else:
            assert is_exact(*found), args
    assert 0 < refused < len(TRANSPOSED) / 2


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("compute_adaptive_pooling_window_sizes", list(itertools.product(range(1, 9), repeat=2))),
        (
            "canonicalize_axis",
            [(a, n) for a in (-4, -3, -1, 0, np.int64(2), 3, 1.0) for n in (0, 3)],
        ),
        ("standardize_axis_for_numpy", [([0, 1],), ((1,),), (2,), (None,)]),
        (
            "to_tuple_or_list",
            [(v,) for v in (None, 1, [1], (1, 2), np.arange(2), np.int32(3), "a", 1.5)],
        ),
    ],
)
def test_small_helpers(name, cases):
    for args in cases:
        try:
            expected = getattr(backend_utils, name)(*args)
        except (ValueError, TypeError) as error:
            with pytest.raises(type(error)):
                getattr(compat, name)(*args)
        else:
            assert getattr(compat, name)(*args) == expected


@each_library
def test_slice_along_axis(lib):
    x = Draw(0).array(4, 5, 6)
    for args in [(), (1,), (1, 4, 2, 1), (0, -1, 1, -1), (None, None, -1, -2)]:
        result = compat.slice_along_axis(lib.asarray(x), *args)
        assert_same(lib.to_numpy(result * 1), backend_utils.slice_along_axis(x, *args))
