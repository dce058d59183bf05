"""Each way that is chosen for TensorFlow, with oneDNN on and off, against the reference."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import transom as tr
from tests import reference
from tests.backends.calls import LAST, as_function, make
from tests.backends.libraries.tensorflow import LIBRARY, with_gradients
from transom.backends.tensorflow import TensorFlowBackend
from transom.backends.tensorflow.context import Context
from transom.ops.choice import choose
from transom.spec.operations import OPERATIONS, plan_from_shapes

MAPS, VOLUMES = (2, 7, 8, 4), (2, 4, 5, 4, 2)
SOLID = {"layout": "NDHWC", "padding": "same"}
EACH = {"kernel_layout": "NHWIO", **LAST}

#: The way on a CPU without oneDNN, and a call that takes it.
WAYS = [
    ("native", make("conv", MAPS, [3, 2, 4, 3], stride=(2, 1), bias=[3], **LAST)),
    ("native", make("conv", MAPS, [3, 2, 4, 3], layout="NHWC", padding=((4, 0), (1, 2)))),
    ("native", make("conv", (2, 9, 3), [3, 1, 6], layout="NWC", stride=2, groups=3, padding=1)),
    ("native", make("conv", VOLUMES, [2, 3, 2, 2, 3], stride=2, **SOLID)),
    ("padded native", make("conv", VOLUMES, [1, 2, 1, 2, 3], stride=4, **SOLID)),
    ("padded native", make("conv", MAPS, [3, 3, 1, 8], groups=4, pad_mode="wrap", **LAST)),
    ("groups", make("conv", MAPS, [3, 3, 2, 6], groups=2, bias=[6], **LAST)),
    ("space to batch", make("conv", MAPS, [3, 2, 4, 3], dilation=(2, 3), **LAST)),
    ("space to batch", make("conv", MAPS, [2, 2, 1, 4], groups=4, dilation=2, stride=(2, 3),
                            **LAST)),
    ("space to batch", make("conv", VOLUMES, [2, 2, 1, 2, 3], dilation=2, **SOLID)),
    ("direct", make("conv", MAPS, [2, 3, 3, 4, 2], **EACH)),
    ("native", make("conv", (2, 6, 6, 32), [2, 3, 3, 32, 24], bias=[24], **EACH)),
    ("native", make("conv_transpose", MAPS, [4, 3, 2, 4], stride=2, bias=[2], **LAST)),
    ("native", make("conv_transpose", VOLUMES, [2, 3, 2, 3, 2], stride=2, **SOLID)),
    ("padded native", make("conv_transpose", MAPS, [3, 3, 2, 4], layout="NHWC", stride=2,
                           padding=(1, -1))),
    ("subkernel_matrix", make("conv_transpose", MAPS, [3, 3, 1, 4], stride=3, groups=4, **LAST)),
    ("native", make("conv_kernel_grad", MAPS, [2, 7, 8, 3], 3, **LAST)),
    ("native", make("conv_kernel_grad", MAPS, [2, 4, 4, 8], 3, stride=2, groups=4, **LAST)),
    ("groups", make("conv_kernel_grad", MAPS, [2, 7, 8, 6], 2, groups=2, **LAST)),
    ("native", make("conv_kernel_grad", MAPS, [2, 7, 8, 2], 11, per_example=True, **LAST)),
    ("checked native", make("max_pool", MAPS, 3, stride=2, **LAST)),
    ("checked native", make("max_pool", MAPS, 3, layout="NHWC", stride=2, padding=1, ceil=True)),
    ("checked native by axes", make("max_pool", MAPS, (5, 4), stride=1, **LAST)),
    ("checked native by axes", make("max_pool", VOLUMES, 2, stride=1, **SOLID)),
    ("native", make("avg_pool", MAPS, 3, stride=2, **LAST)),
    ("native by axes", make("avg_pool", (1, 9, 9, 2), (8, 9), stride=1, **LAST).map(np.abs)),
    ("separable", make("avg_pool", (1, 3, 4, 2), 5, stride=1, **LAST)),
    ("separable", make("avg_pool", VOLUMES, 2, **SOLID)),
    ("planes", make("patches", (2, 5, 6, 1), (3, 4), dilation=(2, 1), **LAST)),
    ("planes", make("fold", (2, 5, 6, 3, 4, 1), (3, 4), output_size=(5, 6), **LAST)),
    ("flat", make("patches", (2, 5, 6, 8), 3, stride=(1, 2), dilation=(2, 1), **LAST)),
    ("flat", make("fold", (2, 3, 3, 3, 3, 8), 3, stride=2, output_size=(5, 6), **LAST)),
    ("flat", make("fold", (2, 2, 3, 2, 2, 1), 2, layout="NHWC", stride=2, output_size=(5, 7))),
]  # fmt: skip


def way(case, context):
    shaped = case.map(lambda array: array.shape)
    call = plan_from_shapes(OPERATIONS[case.op], *shaped.args, **shaped.kwargs).call
    return choose(TensorFlowBackend(context, "auto"), call, "float32").name


def slopes(case, cotangent, directions):
    """Central differences of the reference along each array's direction."""
    function, arrays = as_function(case, reference), [a.astype("float64") for a in case.arrays]
    for i, direction in enumerate(directions):
        above, below = [
            function(*arrays[:i], arrays[i] + step * direction, *arrays[i + 1 :])
            for step in (1e-6, -1e-6)
        ]
        yield np.vdot(above - below, cotangent) / 2e-6


@pytest.mark.parametrize(("name", "case"), WAYS, ids=[f"{c.op} {name}" for name, c in WAYS])
def test_values_and_gradients(name, case):
    assert way(case, Context()) == name
    rng = np.random.default_rng(0)
    if case.op == "max_pool":  # Which has no derivative at a tie.
        case = case.map(lambda x: rng.permutation(x.size).reshape(x.shape).astype(x.dtype))
    cotangent = rng.integers(-3, 4, case.expected[0].shape).astype("float32")
    directions = [rng.uniform(-1, 1, array.shape) for array in case.arrays]
    expected = list(slopes(case, cotangent, directions))

    def both(cotangent, *tensors):
        function = as_function(case)
        return function(*tensors), *with_gradients(function)(cotangent, *tensors)

    for function in (both, tf.function(both, autograph=False)):
        result, *gradients = LIBRARY.run(function, cotangent, *case.arrays)
        case.check(result)
        assert_allclose(list(map(np.vdot, gradients, directions)), expected, rtol=1e-4)


@pytest.mark.parametrize("level", [1, -np.inf])
@pytest.mark.parametrize("window", [3, 5])
def test_in_a_graph_a_tie_gives_its_gradient_to_the_first_element(window, level):
    case = make("max_pool", (1, 7, 8, 17), window, stride=1, **LAST)
    case = case.map(lambda x: np.where(x > 2, x, level).astype("float32"))
    (x,), expected = case.arrays, np.zeros((7 * 8, 17))
    indices = reference.max_pool(*case.args, **case.kwargs, return_indices=True)[1]
    np.add.at(expected, (indices.reshape(-1, 17), np.arange(17)), 1)
    gradient = tf.function(with_gradients(as_function(case)), autograph=False)
    assert_allclose(LIBRARY.run(gradient, np.ones_like(x), x)[0], expected.reshape(x.shape))


def test_the_same_with_onednn_switched_and_two_devices():
    """TensorFlow settles both before its first operation, so they need a process of their own."""
    tests = [Path(__file__).with_name("two_devices.py"), f"{__file__}::test_values_and_gradients"]
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", *tests],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0" if Context.of(tf.zeros(())).onednn else "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout[-4000:]


@pytest.mark.parametrize(
    "case",
    [
        make("conv", MAPS, [3, 3, 2, 6], groups=2, dilation=2, **LAST),
        make("avg_pool", (1, 9, 9, 2), 9, stride=1, **LAST),
        make("avg_pool", VOLUMES, 2, **SOLID),
    ],
)
def test_other_devices_keep_the_native_operation(case):
    assert way(case, Context()) != "native"
    assert way(case, Context(cpu=False)) == "native"


def test_a_native_operation_that_cannot_serve_says_why():
    with pytest.raises(ValueError, match="TensorFlow's own does not take int64"):
        tr.conv(tf.range(4), tf.range(2), layout="W", algorithm="native")
