"""The Triton kernels without a GPU: run in Triton's interpreter, and compiled for an H100."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from transom.kernels import Operand
from transom.kernels.triton import gram
from transom.kernels.triton.schedule import schedule
from transom.spec.call import IMAGE
from transom.spec.operations import OPERATIONS, SCATTER_ADD, plan_from_shapes

triton = pytest.importorskip("triton", reason="Triton has wheels for Linux alone")

SUITE = [f"tests/backends/test_{name}.py" for name in ("conformance", "gradients")]
LAST = {"layout": "NHWC", "padding": "same"}


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )


def test_the_interpreter_gives_the_references_values():
    # In a process of its own, since Triton chooses the interpreter as a kernel is defined.
    quick = "on_triton or ((generated or dtypes or empty or padding) and not conv and not adaptive)"
    done = python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", quick),
        *("tests/gpu/on_triton.py", *SUITE),
        TRITON_INTERPRET="1",
        CONFORMANCE_LIBRARIES="torch_triton",
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_make_gpu_says_when_there_is_none():
    done = python("-m", "tests.gpu", CUDA_VISIBLE_DEVICES="-1")
    assert done.returncode == 1
    assert "There is no GPU" in done.stderr


def launches(op, shape, *arguments, dtype="bfloat16", aligned=True, gradient=False, **settings):
    call = plan_from_shapes(OPERATIONS[op], shape, *arguments, **LAST, **settings).call
    itemsize = int(dtype[-2:]) // 8
    if gradient:
        call = replace(call, op=SCATTER_ADD)
    source = next(iter(call.op.operands.values()))
    dense = replace(call, op=replace(call.op, result=source), memory_order=()).result_strides
    operand = Operand(dtype, itemsize, tuple([itemsize * stride for stride in dense]))
    if op == "conv":  # It stands for the input factor of that convolution.
        return gram.schedule(call.prepadded(), operand, aligned).launches
    return schedule(call, operand, source is IMAGE and op == "patches", aligned).launches


@pytest.mark.parametrize(
    ("some", "vector_bits"),
    [
        (launches("patches", (2, 9, 9, 16), 3), 128),
        (launches("patches", (2, 2**15, 2**15, 3), 3, dtype="float64"), 0),
        (launches("fold", (2, 5, 5, 3, 3, 16), 3, stride=2, dilation=3, output_size=9), 128),
        (launches("max_pool", (2, 20, 20, 16), 13, stride=1, return_indices=True), 64),
        (launches("max_pool", (2, 20, 20, 16), 13, stride=1, gradient=True), 128),
        (launches("max_pool", (2, 20, 20, 16), 3, dtype="float16", aligned=False), 0),
        (launches("avg_pool", (2, 2**15, 2**15, 8), (1, 1001), dtype="float32", stride=1), 128),
        (launches("reduce", (2, 20, 20, 16), 7, "sum", dtype="float32", skip_nan=True), 128),
        (launches("reduce", (2, 20, 20, 16), 3, "median"), 0),
        (launches("conv", (2, 20, 20, 16), (3, 3, 16, 1)), 128),
    ],
)
def test_it_compiles_for_sm_90_with_no_atomics_or_local_memory(some, vector_bits):
    from triton.backends.compiler import GPUTarget

    from transom.kernels.triton.executable import compile_for

    for launch in some:
        kernel = compile_for(GPUTarget("cuda", 90, 32), launch)
        instructions = set(re.findall(r"\b[A-Z]+(?:\.\w+)*", kernel.asm["sass"]))
        assert not [name for name in instructions if re.match(r"ATOM|RED\b|REDG|STL|LDL", name)]
        wide = [name for name in instructions if re.match(rf"LDG.*\.{vector_bits or 128}", name)]
        assert bool(wide) == bool(vector_bits)


def test_other_sizes_need_no_other_kernel():
    sizes = [(2, 20, 20, 16), (3, 33, 17, 64), (16, 224, 225, 8)]
    found = [[each.variant for each in launches("avg_pool", s, 13, stride=1)] for s in sizes]
    assert found[0] == found[1] == found[2]
