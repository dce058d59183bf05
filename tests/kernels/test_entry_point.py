"""The C entry point, on memory from `malloc` and on threads that are not Transom's."""

import ctypes
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from transom.kernels import Operand
from transom.kernels.cpu.executable import prepare
from transom.kernels.cpu.target import target
from transom.spec import operations
from transom.spec.epilogue import Activation, Epilogue

WORD, POINTER = ctypes.c_int64, ctypes.c_void_p
BODY = ctypes.CFUNCTYPE(None, POINTER, WORD)
PARALLEL_FOR = ctypes.CFUNCTYPE(None, POINTER, WORD, BODY, POINTER)
MALLOC = ctypes.PYFUNCTYPE(POINTER, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
FREE = ctypes.PYFUNCTYPE(None, POINTER)(("PyMem_RawFree", ctypes.pythonapi))
SAME = {"layout": "NHWC", "padding": "same"}


def at_once(body, data, count):
    threads = [threading.Thread(target=body, args=(data, i)) for i in range(count)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))


def the_last_alone(body, data, count):
    body(data, count - 1)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def call_from_c(call, arrays, team, step=None):
    """The results of a call whose every byte lies outside NumPy, and the parallel-fors it made."""
    executable = prepare(call, [Operand(a.dtype.name, a.itemsize, a.strides) for a in arrays])
    dtypes = [arrays[0].dtype, *[np.dtype("int64")] * call.return_indices]
    sizes = [int(np.prod(call.result_shape)) * dtype.itemsize for dtype in dtypes]
    contents = [a.tobytes() for a in arrays]
    contents += [b"\xff" * size for size in (*sizes, executable.workspace_bytes(3) + 1)]
    *pointers, workspace = blocks = [MALLOC(len(content)) for content in contents]
    for block, content in zip(blocks, contents):
        ctypes.memmove(block, content, len(content))
    loops = []

    @PARALLEL_FOR
    def parallel_for(context, count, body, data):
        loops.append((context, count))
        team(body, data, count)

    class Launch(ctypes.Structure):
        _fields_ = (
            *[("program", POINTER), ("workspace", POINTER), ("threads", WORD)],
            *[
                ("parallel_for", PARALLEL_FOR),
                ("context", POINTER),
                ("first", WORD),
                ("last", WORD),
            ],
            ("operands", POINTER * len(pointers)),
        )

    run = ctypes.CFUNCTYPE(None, ctypes.POINTER(Launch))(executable.entry_point)
    launch = Launch(executable.program, workspace + 1, 3, parallel_for, 42, 0, 0, tuple(pointers))
    while launch.last < executable.tasks:
        launch.first, launch.last = launch.last, launch.last + (step or executable.tasks)
        run(launch)
    found = zip(pointers[len(arrays) :], sizes, dtypes)
    results = [np.frombuffer(ctypes.string_at(at, size), dtype) for at, size, dtype in found]
    list(map(FREE, blocks))
    assert set(loops) <= {(42, 2), (42, 3)}
    return [y.reshape(call.result_shape) for y in results], len(loops)


each_team = pytest.mark.parametrize("team", [at_once, the_last_alone])


@each_team
@pytest.mark.parametrize("step", [None, 1])
@pytest.mark.parametrize("bad", [0, np.nan])
def test_a_convolution_with_its_epilogue_and_winograd_s_retry(team, step, bad):
    x, kernel = numbers(2, 40, 40, 32), numbers(3, 3, 32, 32)
    bias, residual = numbers(32), numbers(2, 40, 40, 32)
    x[1, 20, 20, 5] = bad
    plan = operations.plan_from_shapes(operations.CONV, x.shape, kernel.shape, **SAME)
    epilogue = Epilogue(residual=True, activation=Activation("relu"))
    call = replace(plan.call, algorithm="winograd", epilogue=epilogue)
    (y,), loops = call_from_c(call, [x, kernel, bias, residual], team, step)
    expected = reference.conv(x, kernel, bias=bias, **SAME) + residual
    assert_allclose(y, np.maximum(expected, 0), 0, 0 if bad else 1e-5 * abs(expected).max())
    assert step or loops == (2 if bad else 1)


@each_team
def test_a_kernel_gradient_adds_its_own_partial_sums(team):
    x, grad = numbers(4, 60, 60, 8, dtype="float64"), numbers(4, 60, 60, 16, dtype="float64")
    shapes = x.shape, grad.shape
    plan = operations.plan_from_shapes(operations.CONV_KERNEL_GRAD, *shapes, 3, **SAME)
    (y,), loops = call_from_c(plan.call, [x, grad], team)
    assert_array_equal(y, reference.conv_kernel_grad(x, grad, 3, **SAME))
    assert loops


@each_team
def test_a_transposed_convolution_fills_what_no_tap_reaches(team):
    x, kernel, bias = numbers(2, 5, 6, 3), numbers(2, 1, 4, 3), numbers(4)
    settings = {"layout": "NHWC", "stride": 3}
    op = operations.CONV_TRANSPOSE
    plan = operations.plan_from_shapes(op, x.shape, kernel.shape, **settings)
    (y,), _ = call_from_c(plan.call, [x, kernel, bias], team)
    assert_array_equal(y, reference.conv_transpose(x, kernel, bias=bias, **settings))


def test_results_of_two_dtypes():
    x, settings = numbers(2, 9, 9, 5), {"return_indices": True, **SAME}
    plan = operations.plan_from_shapes(operations.MAX_POOL, x.shape, 3, **settings)
    results, _ = call_from_c(plan.call, [x], at_once)
    for y, expected in zip(results, reference.max_pool(x, 3, **settings), strict=True):
        assert_array_equal(y, expected, strict=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs the C library's fesetround")
def test_a_helper_rounds_as_the_caller_does_and_then_as_before():
    c, upward = ctypes.CDLL(None), 1 << 22 if target().is_arm else 1 << 11
    rng, modes = np.random.default_rng(0), []
    x, kernel = rng.random((2, 40, 40, 32), "f"), rng.random((3, 3, 32, 32), "f")
    call = operations.plan_from_shapes(operations.CONV, x.shape, kernel.shape, **SAME).call

    def result(callers, helpers):
        def team(body, data, count):
            c.fesetround(helpers), body(data, 1)
            modes.append(1 + tiny > 1)
            c.fesetround(callers)

        c.fesetround(callers)
        try:
            return call_from_c(call, [x, kernel], team)[0][0].tobytes()
        finally:
            c.fesetround(0)

    tiny = 1e-30
    assert result(0, 0) == result(0, upward) != result(upward, 0) == result(upward, upward)
    assert modes == [False, True, False, True]
