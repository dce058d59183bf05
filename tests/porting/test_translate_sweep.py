"""Generated code, run in the real target library, against the real source library."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

import transom as tr
from tests.backends.libraries.jax import jit
from tests.porting.sweep import (
    CHANNELS_FIRST,
    LIBRARIES,
    OPERATIONS,
    Call,
    Draw,
    assert_same,
    calls,
)

PAIRS = [(op, lib) for op in OPERATIONS for lib in LIBRARIES if (op, lib) != ("patches", "onnx")]


def move_channels(array, source, target):
    if (source in CHANNELS_FIRST) == (target in CHANNELS_FIRST):
        return array
    return np.moveaxis(array, *((1, -1) if source in CHANNELS_FIRST else (-1, 1)))


def translate(call, target, sized=True):
    shape = list(call.x.shape)
    if not sized:
        spatial = slice(2, None) if call.library in CHANNELS_FIRST else slice(1, -1)
        shape[spatial] = [None] * call.rank
    shapes = {"input_shape": shape}
    if call.kernel is not None:
        shapes["kernel_shape"] = call.kernel.shape
    return tr.translate(call.op, call.library, target, **shapes, **call.settings)


def run(translation, call):
    """Run the code on the call's arrays, and return the result in the source's layout."""
    source, target = translation.source, translation.target
    namespace = {}
    exec(translation.code, namespace)
    arrays = [move_channels(call.x, source, target)]
    if call.kernel is not None:
        arrays.append(translation.convert_kernel(call.kernel))
    apply = jit(namespace["apply"]) if target == "jax" else namespace["apply"]
    result = np.asarray(apply(*map(import_module(f"tests.porting.real.{target}").asarray, arrays)))
    return result if call.op == "patches" else move_channels(result, target, source)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("op", "source"), PAIRS)
def test_no_element_is_shifted(op, source):
    for call, expected in calls(source, op, 5 if source == "transom" else 2):
        for target in LIBRARIES:
            translation = translate(call, target)
            assert_same(run(translation, call), expected, f"{call}\n{translation}")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("source", ["torch", "transom"])
def test_code_is_exact_or_raises_at_other_sizes(op, source):
    rng, outcomes = np.random.default_rng(0), set()
    for call, _ in calls(source, op, 5):
        if "output_size" in call.settings:
            continue
        more = [(0, 0), *[(0, rng.choice([0, 1, 2, 12])) for _ in range(call.rank)], (0, 0)]
        first = source in CHANNELS_FIRST
        grown = np.pad(move_channels(call.x, source, "keras"), more, "wrap")
        other = replace(call, x=np.moveaxis(grown, -1, 1) if first else grown)
        expected = other.real()
        for target in ("torch", "tensorflow", "onnx"):
            translation = translate(call, target)
            try:
                result = run(translation, other)
            except ValueError as error:
                assert "Translated for spatial sizes" in str(error)
                assert grown.size > call.x.size
            else:
                assert_same(result, expected, f"{call}\n{other}\n{translation}")
                outcomes.add(target)
    assert outcomes


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("op", OPERATIONS)
def test_without_sizes_the_code_is_exact_or_they_are_asked_for(op):
    succeeded = set()
    for call, expected in calls("transom", op, 6):
        for target in ("torch", "keras", "onnx"):
            try:
                result = run(translate(call, target, sized=False), call)
            except ValueError as error:
                too_small = "pad_mode" in call.settings and ">=" in str(error)
                assert too_small or "input_shape" in str(error)
            else:
                assert_same(result, expected, (call, target))
                succeeded.add(target)
    assert succeeded == {"torch", "keras", "onnx"}


@pytest.mark.parametrize("op", OPERATIONS[:4])
@pytest.mark.parametrize("target", ["torch", "tensorflow", "keras", "onnx"])
def test_direct_arguments_alone_give_the_result(op, target):
    used = 0
    for call, expected in calls("onnx", op, 12):
        translation = translate(call, target)
        if translation.direct:
            kernel = None if call.kernel is None else translation.convert_kernel(call.kernel)
            x = np.ascontiguousarray(move_channels(call.x, "onnx", target))
            result = Call(target, op, x, kernel, translation.arguments).real()
            assert_same(move_channels(result, target, "onnx"), expected, call)
            used += 1
    assert used


@pytest.mark.parametrize("target", LIBRARIES)
def test_onnx_patches_are_those_that_col2im_folds(target):
    for call, expected in calls("torch", "patches", 2):
        s = call.settings
        attributes = {"strides": s["stride"], "dilations": s["dilation"], "pads": s["padding"] * 2}
        twin = replace(
            call, library="onnx", settings={"block_shape": s["kernel_size"], **attributes}
        )
        assert_same(run(translate(twin, target), twin), expected, call)


def test_a_crop_beside_padding_does_not_reach_xla():
    draw = Draw(0)
    call = Call("transom", "conv", draw.array(2, 7, 2), draw.array(4, 2, 3), {"padding": [(-1, 1)]})
    assert_same(run(translate(call, "jax"), call), call.real())


@pytest.mark.parametrize("target", LIBRARIES)
@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_patches_keep_padding_that_is_not_finite(target, value):
    settings = {"window": 2, "padding": 1, "pad_value": value}
    call = Call("transom", "patches", Draw(0).array(2, 3, 4, 2), None, settings)
    np.testing.assert_array_equal(run(translate(call, target), call), call.real())


@pytest.mark.parametrize("op", OPERATIONS)
def test_keras_code_ignores_the_global_data_format(op):
    from keras import config

    for call, expected in calls("keras", op, 2):
        translation, before = translate(call, "keras"), config.image_data_format()
        assert translation.arguments["data_format"] == "channels_last"
        config.set_image_data_format("channels_first")
        try:
            assert_same(run(translation, call), expected, call)
        finally:
            config.set_image_data_format(before)
