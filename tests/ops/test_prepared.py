"""Prepared operations on NumPy and an Array API library, against the reference."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.libraries import STRICT, each_library

CONVOLUTIONS = ("conv", "conv_transpose")
SAME = {"layout": "NHWC", "padding": "same"}
each_engine = pytest.mark.parametrize("engine", ["auto", "native"])


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def prepared(case, **more):
    return tr.prepare(getattr(tr, case.op), *case.args[1:], **case.kwargs, **more)


@each_library
@pytest.mark.parametrize("op", cases.OPS)
def test_a_step_is_the_call_with_x_left_open(lib, op):
    for seed, dtype in enumerate(["float32", "float64", "int32", "uint8", "float32"] * 6):
        case = cases.generate(op, seed, dtype=dtype, empty=seed == 4)
        step = prepared(case)
        for _ in range(2):
            case.check(step(lib.asarray(case.args[0])), lib.to_numpy)


@each_library
@pytest.mark.parametrize("op", CONVOLUTIONS)
def test_the_epilogue_follows_every_kind_of_convolution(lib, op):
    for seed, case in enumerate(cases.sample(op, 48)):
        activation, (plain,) = [None, *reference.ACTIVATIONS][seed % 9], case.expected
        residual = numbers(*plain.shape) if seed % 4 else None
        y = prepared(case, activation=activation)(lib.asarray(case.args[0]), residual=residual)
        expected = reference.activate(plain if residual is None else plain + residual, activation)
        assert lib.to_numpy(y).dtype == plain.dtype
        assert_allclose(lib.to_numpy(y), expected, 1e-5, 1e-6, err_msg=repr(case))


@each_engine
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("activation", reference.ACTIVATIONS, ids=str)
def test_activations_are_right_to_rounding_over_the_whole_range(engine, dtype, activation):
    magnitudes = np.concatenate([np.linspace(0, 12, 1201), np.geomspace(1e-30, 1e30, 600)])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan, np.inf]]).astype(dtype)
    with tr.engine(engine):
        y = tr.prepare(tr.conv, np.ones(1, dtype), layout="W", activation=activation)(x)
    expected, eps = reference.activate(x, activation), np.finfo(dtype).eps
    # GELU's negative tail is right beside the size of x, as in the frameworks, and not its own.
    slack = 2 * eps * np.minimum(np.abs(x), 8) if activation in ("gelu", "hardswish") else 1e-35
    assert_array_equal(np.isnan(y), np.isnan(x))
    assert y[-1] == expected[-1]
    assert (abs(y[:-2] - expected[:-2]) <= (8 * eps * abs(expected) + slack)[:-2]).all()


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("channels", "window", "settings"),
    [
        (48, 3, {"algorithm": "winograd"}),
        (80, 3, {"algorithm": "direct"}),
        (64, 1, {}),
        (32, 5, {"groups": 32}),
        (1, 7, {}),
        (24, 5, {"stride": 2}),
    ],
)
def test_one_step_serves_sizes_that_cross_tiles_and_threads(layout, channels, window, settings):
    kernel = numbers(window, window, channels // settings.get("groups", 1), channels)
    settings = {"layout": layout, "kernel_layout": "HWIO", "padding": "same", **settings}
    bias = numbers(channels)
    step = tr.prepare(tr.conv, kernel, bias=bias, activation="relu", **settings)
    for size in [(1, 5, 4), (3, 61, 58), (1, 30, 97), (1, 5, 4)]:
        x = numbers(*size, channels)
        x = x if layout == "NHWC" else np.moveaxis(x, -1, 1).copy()
        plain = tr.conv(x, kernel, bias=bias, **settings | {"algorithm": "im2row"})
        residual = numbers(*plain.shape)
        expected, atol = np.maximum(plain + residual, 0), 1e-5 * abs(plain).max()
        assert_allclose(step(x, residual=residual), expected, 0, atol)
        assert step(x, residual=residual, out=residual) is residual
        assert_allclose(residual, expected, 0, atol)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("activation", ["relu", "relu6", "sigmoid"])
def test_an_activation_does_not_hide_what_winograd_must_redo(activation, bad, in_place):
    x, kernel = numbers(1, 20, 20, 16), abs(numbers(3, 3, 16, 16)) + 1
    x[0, 9, 9, 3], residual = bad, numbers(1, 20, 20, 16)
    expected = reference.activate(reference.conv(x, kernel, **SAME) + residual, activation)
    step = tr.prepare(tr.conv, kernel, algorithm="winograd", activation=activation, **SAME)
    found = step(x, residual=residual, out=residual if in_place else None)
    assert_allclose(found, expected, 1e-6, 1e-30)


@each_library
def test_a_step_sees_no_later_change_to_its_arguments(lib):
    x, kernel, bias, padding = numbers(2, 6, 3), numbers(2, 3, 4), numbers(4), [[1, 0]]
    expected = reference.conv(x, kernel, layout="NWC", bias=bias, padding=padding)
    own = lib.asarray(kernel)
    step = tr.prepare(tr.conv, own, layout="NWC", bias=bias, padding=padding)
    own[...], bias[...], padding[0][0] = 0, 0, 5
    assert_array_equal(lib.to_numpy(step(lib.asarray(x))), expected)


@pytest.mark.parametrize("dtype", ["float16", "uint8", ">f4", "float64", "bool"])
def test_a_step_takes_each_dtype_that_the_call_does(dtype):
    x, kernel = abs(numbers(2, 9, 8, 3)).astype(dtype), numbers(3, 3, 3, 5)
    plain = reference.conv(x.astype(x.dtype.newbyteorder("=")), kernel, **SAME)
    step = tr.prepare(tr.conv, kernel, activation="relu", **SAME)
    step(numbers(2, 9, 8, 3))
    y = step(x, residual=np.ones(plain.shape))
    assert y.dtype == plain.dtype
    assert_array_equal(y, np.maximum(plain + 1, 0))


def test_integers_stay_integers_under_relu_and_refuse_a_fraction():
    x, kernel = np.array([1, 9, 2, 5]), np.array([-1, 1])
    y = tr.prepare(tr.conv, kernel, layout="W", activation="relu6")(x, residual=[0, 1, 2])
    assert y.dtype == np.int64 and y.tolist() == [6, 0, 5]
    with pytest.raises(TypeError, match=r"activation='tanh'.*int64"):
        tr.prepare(tr.conv, kernel, layout="W", activation="tanh")(x)
    with pytest.raises(TypeError, match=r"residual has dtype float64.*int64"):
        tr.prepare(tr.conv, kernel, layout="W")(x, residual=[0.5, 0, 0])


@pytest.mark.parametrize("op", cases.OPS)
def test_a_pickled_or_copied_step_gives_the_same(op):
    for case in cases.sample(op, 4):
        step = prepared(case)
        step(case.args[0])
        for twin in (pickle.loads(pickle.dumps(step)), copy.deepcopy(step)):
            case.check(twin(case.args[0]))


def test_a_pickle_keeps_the_activation_and_names_only_public_functions():
    step = tr.prepare(tr.conv, np.ones(1), layout="W", activation=["leaky_relu", 0.5])
    stored = pickle.dumps(step)
    assert b"Step" not in stored and b"Activation" not in stored
    assert pickle.loads(stored)(np.array([-2.0, 3])).tolist() == [-1, 3]


def test_threads_share_a_step():
    kernel, inputs = numbers(3, 3, 24, 24), [numbers(1, 10 + i, 30, 24) for i in range(70)]
    step = tr.prepare(tr.conv, kernel, algorithm="direct", activation="relu", **SAME)
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(inputs * 2, pool.map(step, inputs * 2)):
            assert_array_equal(y, np.maximum(tr.conv(x, kernel, algorithm="direct", **SAME), 0))


@each_engine
@pytest.mark.parametrize("op", cases.OPS)
def test_out_gets_the_result_however_it_lies(engine, op):
    for case in cases.sample(op, 10):
        if len(case.expected) > 1:
            continue
        step, (expected,) = prepared(case), case.expected
        wide = np.full((*expected.shape, 2), np.nan, expected.dtype)
        for out in (np.empty_like(expected, order="C"), wide[..., 0], np.empty_like(expected.T).T):
            with tr.engine(engine):
                assert step(case.args[0], out=out) is out
            case.check(out)
        assert np.isnan(wide[..., 1]).all()


def test_out_may_overlap_the_residual_in_any_way():
    x, kernel = numbers(4, 40, 40, 16), numbers(1, 1, 16, 16)
    memory = numbers(5, 40, 40, 16)
    expected = reference.conv(x, kernel, **SAME) + memory[:4]
    tr.prepare(tr.conv, kernel, **SAME)(x, residual=memory[:4], out=memory[1:])
    assert_array_equal(memory[1:], expected)


def read_only(array):
    array.flags.writeable = False
    return array


@each_engine
@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (lambda x, y: {"out": y[:-1]}, ValueError, r"out has shape \(5,\).*\(6,\)"),
        (lambda x, y: {"out": y[None]}, ValueError, r"out has shape \(1, 6\)"),
        (lambda x, y: {"out": y.view("i8")}, TypeError, "out has dtype int64.*float64"),
        (lambda x, y: {"out": x}, ValueError, "out overlaps x"),
        (lambda x, y: {"out": x[::-1]}, ValueError, "out overlaps x"),
        (lambda x, y: {"out": read_only(y)}, ValueError, "read-only"),
        (lambda x, y: {"out": as_strided(y, (3, 2), (8, 8))}, ValueError, "share memory"),
        (lambda x, y: {"out": y.tolist()}, TypeError, "is a list"),
        (lambda x, y: {"out": np.ma.array(y)}, TypeError, "MaskedArray"),
        (lambda x, y: {"out": y, "residual": y[:-1]}, ValueError, r"residual has shape \(5,\)"),
        (lambda x, y: {"out": y, "residual": 1.0}, ValueError, r"residual has shape \(\)"),
        (lambda x, y: {"out": y, "residual": y * 1j}, TypeError, "residual has dtype complex128"),
        (lambda x, y: {"out": y, "residual": y.astype(str)}, TypeError, "residual has dtype str"),
        (lambda x, y: {"residual": STRICT.asarray(y)}, TypeError, "residual belongs to array_api"),
    ],
)
def test_a_wrong_out_or_residual_is_refused_before_anything_is_written(
    engine, wrong, error, message
):
    x, y = np.arange(6.0), np.full(6, 7.0)
    step = tr.prepare(tr.conv, np.ones(3), layout="W", padding="same")
    with tr.engine(engine), pytest.raises(error, match=message):
        step(x, **wrong(x, y))
    assert x.tolist() == [0, 1, 2, 3, 4, 5] and (y == 7).all()


@pytest.mark.parametrize(
    "activation",
    ["swish", "", "leaky_relu", ("relu", 1), ("leaky_relu", "a"), ("leaky_relu", np.nan), 3, abs],
)
def test_a_wrong_activation_is_refused_at_once(activation):
    with pytest.raises((TypeError, ValueError), match=r"activation=.*'leaky_relu'"):
        tr.prepare(tr.conv, np.ones(3), layout="W", activation=activation)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.prepare("conv", np.ones(3), layout="W"), "such as transom.conv"),
        (lambda: tr.prepare(reference.conv, np.ones(3), layout="W"), "not a window operation"),
        (lambda: tr.prepare(tr.curvature.input_factor, 3, layout="W"), "not a window operation"),
        (lambda: tr.prepare(tr.conv, np.ones(3)), "after x.*layout"),
        (lambda: tr.prepare(tr.conv, np.ones(3), np.ones(3), layout="W"), "after x"),
        (lambda: tr.prepare(tr.conv, np.ones(3), layout="W", strides=2), "strides"),
        (lambda: tr.prepare(tr.conv, None, layout="W"), "kernel=None"),
        (lambda: tr.prepare(tr.max_pool, 2, layout="W", activation="relu"), "activation is for"),
        (lambda: tr.prepare(tr.max_pool, 2, layout="W")([1, 2], residual=[1]), "residual is for"),
        (
            lambda: tr.prepare(tr.max_pool, 2, layout="W", return_indices=True)(
                np.ones(2), out=np.ones(1)
            ),
            "gives two",
        ),
        (
            lambda: tr.prepare(tr.max_pool, 2, layout="W")(STRICT.asarray([1, 2]), out=np.ones(1)),
            "out cannot be written",
        ),
    ],
)
def test_other_mistakes_are_named(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_residual_that_would_wrap_is_refused():
    step = tr.prepare(tr.conv, np.ones(1, int), layout="W")
    with pytest.raises(TypeError, match="residual has dtype uint64"):
        step(np.ones(2, int), residual=np.full(2, 2**63, np.uint64))
