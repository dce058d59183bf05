"""`translate` of depthwise convolutions, and refusals in the caller's own words."""

import re

import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import ops

import transom as tr
from tests.porting.sweep import LIBRARIES, Call, Draw, assert_same
from tests.porting.test_translate_sweep import run

REAL = {
    "keras": ops.depthwise_conv,
    "tensorflow": tf.nn.depthwise_conv2d,
    "torch": lambda x, kernel, **settings: getattr(torch, f"conv{x.ndim - 2}d")(
        torch.from_numpy(x), torch.from_numpy(kernel), groups=x.shape[1], **settings
    ),
}


@pytest.mark.parametrize("multiplier", [1, 2])
@pytest.mark.parametrize(
    ("source", "window", "settings"),
    [
        ("keras", (3, 2), {"strides": 2, "padding": "same"}),
        ("keras", (3,), {"dilation_rate": 2}),
        ("tensorflow", (3, 3), {"strides": [1, 1, 1, 1], "padding": "SAME", "dilations": [2, 3]}),
        ("torch", (3, 3), {"stride": 2, "padding": 1}),
        ("torch", (3, 2), {"padding": (3, 1), "dilation": 2}),
        ("torch", (2, 3), {"stride": (1, 2), "dilation": 2}),
        ("torch", (2, 2, 3), {"padding": 1, "dilation": 2}),
    ],
)
def test_every_target_computes_what_the_source_does(source, window, settings, multiplier):
    draw, sizes = Draw(0), (8, 9, 6)[: len(window)]
    x, kernel = draw.array(2, *sizes, 3), draw.array(*window, 3, multiplier)
    if source == "torch":
        x, kernel = draw.array(2, 3, *sizes), draw.array(3 * multiplier, 1, *window)
    expected = np.asarray(REAL[source](x, kernel, **settings))
    shapes = {"kernel_shape": kernel.shape, "input_shape": x.shape}
    for target in LIBRARIES:
        found = tr.translate("depthwise_conv", source, target, **shapes, **settings)
        assert_same(run(found, Call(source, "conv", x, kernel, settings)), expected, found)


def test_the_kernel_alone_tells_the_channels():
    there = tr.translate("depthwise_conv", "keras", "torch", kernel_shape=(3, 3, 8, 2))
    assert (there.arguments["groups"], there.converted_shape) == (8, (16, 1, 3, 3))
    back = tr.translate("depthwise_conv", "torch", "keras", kernel_shape=(16, 1, 3, 3), groups=8)
    assert (back.function, back.direct) == ("ops.depthwise_conv", True)
    kernel = Draw(0).array(3, 3, 8, 2)
    assert np.array_equal(back.convert_kernel(there.convert_kernel(kernel)), kernel)


@pytest.mark.parametrize(
    ("op", "source", "kernel_shape", "input_shape", "settings", "words"),
    [
        ("conv", "keras", (3, 3, 32, 1), (1, 9, 9, 32), {"groups": 32}, "'depthwise_conv'"),
        ("conv", "jax", (8, 1, 3), (1, 8, 9), {"window_strides": 1, "padding": "SAME"},
         "add feature_group_count"),
        ("conv", "onnx", (32, 3, 3, 3), None, {"group": 5}, "divide into group=5"),
        ("conv", "tensorflow", (3, 3, 3, 8), (1, 9, 9, 9), {}, "3 groups, as input_shape implies"),
        ("conv", "keras", (3, 3, 3, 8), (1, 9, 9), {}, "differ in their number of axes"),
        ("conv_transpose", "keras", (3, 3, 8), (1, 4, 3), {}, "takes 8 .* read as NWC, has 3"),
        ("conv_transpose", "torch", (1, 1, 3), (1, 1, 2), {"padding": 2}, "crop the whole"),
        ("conv_transpose", "tensorflow", (3, 3, 8), (1, 4, 8),
         {"strides": 2, "output_shape": (1, 20, 3)}, r"output_shape=\(1, 20, 3\) asks"),
        ("depthwise_conv", "keras", (3, 8, 1), (1, 9, 4), {}, "is for 8 channels"),
        ("depthwise_conv", "keras", (3, 8, 1), None, {"depth_multiplier": 2}, "the last size"),
        ("depthwise_conv", "torch", (8, 2, 3), None, {}, "Translate 'conv'"),
        ("depthwise_conv", "torch", (8, 1, 3), (1, 3, 9), {}, "do not divide into 3 groups"),
        ("max_pool", "keras", 5, (1, 2, 2, 3), {}, "axis H .* spans 5"),
        ("max_pool", "torch", 3, None, {"padding": 2}, "half of kernel_shape=3"),
    ],
)  # fmt: skip
def test_refusals_blame_what_was_passed(op, source, kernel_shape, input_shape, settings, words):
    settings = {"kernel_shape": kernel_shape, "input_shape": input_shape, **settings}
    with pytest.raises(ValueError, match=words) as caught:
        tr.translate(op, source, "transom", **settings)
    assert set(re.findall(r"(\w+)=", str(caught.value))) <= settings.keys()
    assert "layout" not in str(caught.value)
