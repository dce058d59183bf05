"""What `translate` returns and refuses. `test_translate_sweep.py` checks the values."""

import ast
import itertools

import numpy as np
import pytest

import transom as tr
from tests.libraries import each_library
from tests.porting.sweep import LIBRARIES

KERNEL = {"kernel_shape": (3, 3, 2, 4)}
STRIDED_SAME = {**KERNEL, "strides": 2, "padding": "same"}
IMPORTS = {
    "onnx": {"numpy", "onnx", "onnxruntime"},
    **{name: {name} for name in LIBRARIES if name != "onnx"},
}


@pytest.mark.parametrize(
    ("op", "source", "target", "settings", "function", "arguments"),
    [
        ("conv", "keras", "torch", {**KERNEL, "padding": "same"}, "F.conv2d", {"padding": (1, 1)}),
        ("conv", "keras", "jax", STRIDED_SAME, "lax.conv_general_dilated", {"padding": "SAME"}),
        ("conv", "keras", "onnx", STRIDED_SAME, "Conv", {"auto_pad": "SAME_UPPER"}),
        (
            "conv",
            "keras",
            "torch",
            {**STRIDED_SAME, "input_shape": (1, 7, 9, 2)},
            "F.conv2d",
            {"padding": (1, 1)},
        ),
        (
            "conv",
            "torch",
            "keras",
            {"kernel_shape": (4, 2, 5), "padding": 2},
            "ops.conv",
            {"padding": "same"},
        ),
        (
            "conv_transpose",
            "torch",
            "keras",
            {"kernel_shape": (2, 4, 4), "stride": 2, "padding": 1},
            "ops.conv_transpose",
            {"padding": "same", "output_padding": None},
        ),
        ("max_pool", "torch", "onnx", {"kernel_size": 3}, "MaxPool", {"strides": [3, 3]}),
        ("max_pool", "onnx", "torch", {"kernel_shape": [3]}, "F.max_pool1d", {"stride": (1,)}),
        (
            "avg_pool",
            "torch",
            "transom",
            {"kernel_size": 3, "padding": 1},
            "tr.avg_pool",
            {"count_padding": True},
        ),
        (
            "max_pool",
            "tensorflow",
            "torch",
            {"ksize": [1, 2, 1], "strides": 2, "padding": "VALID"},
            "F.max_pool1d",
            {"kernel_size": (2,)},
        ),
    ],
)
def test_a_plain_call_is_found_where_there_is_one(
    op, source, target, settings, function, arguments
):
    found = tr.translate(op, source, target, **settings)
    assert (found.direct, found.function) == (True, function)
    assert arguments.items() <= found.arguments.items()


@pytest.mark.parametrize(("source", "target"), list(itertools.permutations(LIBRARIES, 2)))
def test_code_imports_the_target_alone(source, target):
    settings = {"ksize": 2, "strides": 2, "padding": "VALID"} if source == "tensorflow" else {}
    code = tr.translate("max_pool", source, target, kernel_shape=(2, 2), **settings).code
    nodes = list(ast.walk(ast.parse(code)))
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [node.names[0].name for node in nodes if isinstance(node, ast.Import)]
    assert {module.partition(".")[0] for module in modules} == IMPORTS[target]


@each_library
def test_convert_kernel_copies_within_the_library(lib):
    kernel = np.arange(24.0).reshape(4, 2, 3)
    flipping = tr.translate(
        "conv_transpose", "jax", "torch", kernel_shape=(4, 2, 3), strides=[2], padding="VALID"
    )
    converted = lib.to_numpy(flipping.convert_kernel(lib.asarray(kernel)))
    assert np.array_equal(converted, kernel[::-1].transpose(1, 2, 0))
    same = tr.translate("conv", "torch", "onnx", kernel_shape=(4, 2, 3))
    assert not np.shares_memory(same.convert_kernel(kernel), kernel)
    with pytest.raises(ValueError, match=r"shape \(3, 2, 4\)"):
        same.convert_kernel(kernel.T)
    with pytest.raises(ValueError, match="no kernel"):
        tr.translate("max_pool", "torch", "jax", kernel_size=2).convert_kernel(kernel)


@pytest.mark.parametrize(
    ("op", "source", "target", "settings", "error", "words"),
    [
        ("conv", "keras", "torch", STRIDED_SAME, ValueError, "input_shape"),
        (
            "conv",
            "keras",
            "torch",
            {**STRIDED_SAME, "input_shape": (1, 8, None, 2)},
            ValueError,
            "input_shape",
        ),
        (
            "max_pool",
            "torch",
            "keras",
            {"kernel_size": 3, "ceil_mode": True},
            ValueError,
            "input_shape",
        ),
        ("conv_transpose", "keras", "tensorflow", KERNEL, ValueError, "input_shape"),
        (
            "conv_transpose",
            "onnx",
            "torch",
            {**KERNEL, "output_shape": [5, 5]},
            ValueError,
            "input_shape",
        ),
        ("conv", "keras", "torch", {}, ValueError, "kernel_shape=None"),
        (
            "conv",
            "keras",
            "torch",
            {**KERNEL, "stride": 2},
            TypeError,
            "'stride' is not .* Use strides",
        ),
        ("conv", "jax", "torch", KERNEL, TypeError, "window_strides or padding"),
        ("conv", "torch", "keras", {**KERNEL, "input_shape": (1, 8, 8, 3)}, ValueError, "channels"),
        ("conv", "keras", "torch", {**KERNEL, "input_shape": (1, 2, 8, 2)}, ValueError, "axis H"),
        (
            "conv",
            "keras",
            "torch",
            {**KERNEL, "data_format": "channels_first"},
            ValueError,
            "data_format",
        ),
        ("conv", "transom", "torch", {**KERNEL, "layout": "NCHW"}, ValueError, "layout='NCHW'"),
        ("conv", "transom", "torch", {"kernel_shape": (2,) * 6}, ValueError, "4 spatial axes"),
        (
            "conv",
            "jax",
            "torch",
            {**KERNEL, "window_strides": 1, "padding": [(0, 0)] * 2, "lhs_dilation": 2},
            ValueError,
            "conv_transpose",
        ),
        (
            "max_pool",
            "torch",
            "jax",
            {"kernel_size": 2, "kernel_shape": 3},
            ValueError,
            "kernel_shape=3",
        ),
        ("conv", "caffe", "torch", KERNEL, ValueError, "source='caffe'"),
        ("fold", "torch", "jax", {}, ValueError, "op='fold'"),
    ],
)
def test_refusals(op, source, target, settings, error, words):
    with pytest.raises(error, match=words):
        tr.translate(op, source, target, **settings)


def test_a_jax_window_that_looks_channels_last_is_refused():
    window = {"window_dimensions": (1, 3, 3, 1)}
    with pytest.raises(ValueError, match=r"ambiguous.*\(1, 1, 3, 3\), or give input_shape"):
        tr.translate("max_pool", "jax", "torch", **window)
    found = tr.translate("max_pool", "jax", "transom", input_shape=(1, 2, 5, 5, 5, 5), **window)
    assert found.arguments["window"] == (1, 3, 3, 1)
