"""Convolutions on which oneDNN goes wrong on some CPUs, against the plain loops."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import transom as tr
from tests import reference
from tests.backends import libraries
from tests.backends.libraries import openvino
from transom.backends.tensorflow.context import Context

#: The input's shape and the kernel's, both with channels last, and the settings.
ONE_COLUMN = [
    ((5, 5, 3, 1), (2, 2, 1, 2), {"stride": (1, 3)}),
    ((2, 3, 3, 1), (4, 3, 1, 16), {"stride": (1, 2), "padding": (2, 0)}),
    ((1, 2, 7, 3, 1), (2, 2, 2, 1, 20), {"stride": (4, 1, 3)}),
    ((2, 10, 6, 1), (1, 5, 1, 3), {"stride": (1, 2)}),
]
DEPTHWISE_IN_ONE_COLUMN = (
    (1, 3, 3, 2),
    (4, 3, 1, 16),
    {"stride": (1, 2), "padding": (2, 0), "groups": 2},
)
ONE_SLICE = [
    ((2, 1, 5, 3, 1), (3, 2, 3, 1, 3), {"padding": (1, 1, 2)}),
    ((2, 1, 9, 3, 2), (3, 5, 3, 1, 6), {"dilation": (1, 2, 1), "padding": (2, 1, 1), "groups": 2}),
]
FAIL_IN_BFLOAT16 = [
    *ONE_SLICE,
    ((2, 4, 1), (4, 1, 20), {"stride": 4, "padding": 1}),
    ((2, 1, 5, 5, 2), (3, 3, 3, 1, 4), {"padding": 1, "groups": 2}),
    ((2, 3, 3, 3), (2, 3, 1, 9), {"stride": (1, 2), "groups": 3}),
    ((2, 2, 2, 9, 2), (3, 3, 3, 1, 2), {"padding": 1, "groups": 2}),
    ((2, 1, 16), (3, 16, 8), {"stride": 2, "padding": 1}),
    ((1, 3, 20), (3, 20, 3), {"stride": 4, "padding": 1}),
    ((1, 5, 33, 20), (3, 1, 20, 8), {"dilation": (2, 1), "padding": (2, 0)}),
]
FAIL_IN_ANY_PRECISION = [
    *ONE_COLUMN,
    ((2, 16, 16, 1), (1, 1, 1, 32), {"stride": 2, "padding": 1}),
    ((2, 3, 1, 2), (3, 1, 2, 3), {"stride": 2, "dilation": (1, 2), "padding": 1}),
    ((5, 32, 32, 5), (1, 1, 5, 1), {"stride": 2}),
    ((2, 7, 3, 3, 4), (7, 1, 3, 4, 1), {"stride": (2, 1, 1), "padding": "same"}),
    ((1, 66, 64, 8), (1, 1, 8, 1), {"stride": (2, 4)}),
    ((2, 7, 3, 3, 16), (7, 3, 3, 16, 2), {"stride": (2, 1, 1), "padding": (3, 1, 1)}),
    ((2, 6, 3, 3, 16), (5, 1, 1, 16, 2), {"stride": (3, 1, 1), "padding": (4, 0, 0)}),
]


class Example:
    """Small integers, so that every sum is exact in single precision."""

    def __init__(self, shape, kernel_shape, settings):
        rng = np.random.default_rng(0)
        self.settings = {"layout": "N" + "DHW"[2 - len(shape) :] + "C", **settings}
        self.x, self.kernel = rng.integers(-3, 4, shape), rng.integers(-1, 2, kernel_shape)
        self.y = reference.conv(self.x, self.kernel, **self.settings)
        self.grad = rng.integers(-1, 2, self.y.shape)
        self.window = kernel_shape[:-2]
        self.kernel_grad = reference.conv_kernel_grad(
            self.x, self.grad, self.window, **self.settings
        )

    def tensors(self, dtype):
        return [torch.tensor(a, dtype=dtype) for a in (self.x, self.kernel, self.grad)]


def assert_rounds_from(tensor, expected, dtype):
    assert_close(tensor, torch.tensor(expected).to(dtype), rtol=0, atol=0)


@pytest.fixture(autouse=True)
def natively():
    with tr.engine("native"):
        yield


def backward(function, kernel, grad):
    y = function(kernel.requires_grad_())
    return y, *torch.autograd.grad(y, kernel, grad)


def transformed(function, kernel, grad):
    y, pull = torch.func.vjp(lambda k: torch.func.vmap(function)(k[None])[0], kernel)
    return y, *pull(grad)


def compiled(function, kernel, grad):
    torch.compiler.reset()
    return backward(torch.compile(function, backend="aot_eager", fullgraph=True), kernel, grad)


@pytest.mark.parametrize("way", [backward, transformed, compiled])
@pytest.mark.parametrize(
    ("call", "dtype"),
    [(call, torch.bfloat16) for call in FAIL_IN_BFLOAT16 + FAIL_IN_ANY_PRECISION]
    + [(call, torch.float32) for call in FAIL_IN_ANY_PRECISION],
)
def test_a_convolution_and_the_gradient_of_its_kernel(call, dtype, way):
    example = Example(*call)
    x, kernel, grad = example.tensors(dtype)
    y, kernel_grad = way(lambda k: tr.conv(x, k, **example.settings), kernel, grad)
    assert_rounds_from(y, example.y, dtype)
    assert_rounds_from(kernel_grad, example.kernel_grad, dtype)


@pytest.mark.parametrize("call", FAIL_IN_BFLOAT16 + FAIL_IN_ANY_PRECISION)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_with_a_bias_under_autocast_or_not(call, dtype):
    example = Example(*call)
    x, kernel, grad = example.tensors(torch.float32)
    bias = torch.ones(kernel.shape[-1])
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        y = tr.conv(x, kernel.requires_grad_(), bias=bias, **example.settings)
    y.backward(grad.to(dtype))
    assert_rounds_from(y, example.y + 1, dtype)
    assert_rounds_from(kernel.grad, example.kernel_grad, torch.float32)


@pytest.mark.parametrize("library", ["torch", "tensorflow"])
@pytest.mark.parametrize("call", FAIL_IN_ANY_PRECISION)
def test_every_way_to_a_kernels_gradient(call, library):
    lib, example = libraries.load(library), Example(*call)
    arrays = [a.astype("float32") for a in (example.x, example.kernel, example.grad)]
    x, kernel, grad = map(lib.asarray, arrays)
    # TensorFlow turns oneDNN off on older processors, and then lacks some of these by itself.
    algorithm = "native" if library == "torch" or Context.of(x).onednn else "auto"
    forward = partial(tr.conv, x, algorithm=algorithm, **example.settings)
    transposed = partial(tr.conv_transpose, grad, output_size=call[0][1:-1], **example.settings)
    for found in (
        *lib.gradients(forward, [arrays[1]], arrays[2]),
        *lib.gradients(transposed, [arrays[1]], arrays[0]),
        lib.to_numpy(tr.conv_kernel_grad(x, grad, example.window, **example.settings)),
    ):
        np.testing.assert_array_equal(found, example.kernel_grad)
    np.testing.assert_array_equal(lib.to_numpy(forward(kernel)), example.y)


@pytest.mark.parametrize("call", ONE_SLICE)
def test_one_slice_in_bfloat16_with_no_gradient(call):
    example = Example(*call)
    x, kernel, _ = example.tensors(torch.bfloat16)
    assert_rounds_from(tr.conv(x, kernel, **example.settings), example.y, torch.bfloat16)


class Convolution(torch.nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.settings = settings

    def forward(self, x, kernel):
        return tr.conv(x, kernel, **self.settings)


def with_symbolic_sizes(module, arrays):
    torch.compiler.reset()
    return torch.compile(module, backend="aot_eager", dynamic=True, fullgraph=True)


def exported(module, arrays):
    return torch.export.export(module, arrays).module()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("record", [with_symbolic_sizes, exported, torch.jit.trace])
@pytest.mark.parametrize("call", ONE_COLUMN)
def test_one_column_of_windows_in_a_graph_of_pytorchs(call, record):
    example = Example(*call)
    x, kernel, _ = example.tensors(torch.float32)
    y = record(Convolution(example.settings), (x, kernel))(x, kernel)
    assert_rounds_from(y, example.y, torch.float32)


def in_openvino(example, shape, precision):
    """The runtime computes in float32 on a processor that lacks the precision."""
    forward = partial(tr.conv, kernel=example.kernel.astype("float32"), **example.settings)
    model = openvino.build(forward, [shape], ["float32"])
    settings = {**openvino.SETTINGS, "INFERENCE_PRECISION_HINT": precision}
    return openvino.CORE.compile_model(model, "CPU", settings)([example.x.astype("float32")])[0]


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("call", [*ONE_COLUMN, DEPTHWISE_IN_ONE_COLUMN, *ONE_SLICE])
def test_one_channel_a_group_in_openvino(call, precision):
    example = Example(*call)
    np.testing.assert_array_equal(in_openvino(example, call[0], precision), example.y)


@pytest.mark.parametrize("call", ONE_COLUMN)
def test_one_column_of_windows_in_openvino_with_unknown_sizes(call):
    example = Example(*call)
    shape = [*[None for _ in call[0][:-1]], 1]
    np.testing.assert_array_equal(in_openvino(example, shape, "f32"), example.y)


@pytest.mark.parametrize("call", [*ONE_COLUMN, DEPTHWISE_IN_ONE_COLUMN, *ONE_SLICE])
def test_a_spare_channel_changes_no_infinity_and_no_bias(call):
    example = Example(*call)
    x, kernel, grad = [abs(a) + 1.0 for a in (example.x, example.kernel, example.grad)]
    x[0, 0, 0] = grad[0, 0, 0] = np.inf
    bias, settings = np.arange(1.0, x.shape[-1] + 1), example.settings
    backwards = {"output_size": call[0][1:-1], **settings}
    for name, arrays, others in [
        ("conv", {"x": x, "kernel": kernel}, settings),
        ("conv_transpose", {"x": grad, "kernel": kernel, "bias": bias}, backwards),
    ]:
        tensors = {key: torch.tensor(array) for key, array in arrays.items()}
        expected = getattr(reference, name)(**arrays, **others)
        assert_rounds_from(getattr(tr, name)(**tensors, **others), expected, torch.float64)
