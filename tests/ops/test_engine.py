"""`engine` decides between the kernels and the rest, for the thread or task that enters it."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import transom as tr
from tests import cases


def choice(op="conv", **settings):
    return tr.explain(op, (1, 8, 8, 2), 3, layout="NHWC", **settings).algorithm


def on_kernels():
    return "Transom's kernel" in choice()


def python(code, **variables):
    command = [sys.executable, "-c", f"import sys, numpy as np, transom as tr\n{code}"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("engine", ["native", "kernels"])
@pytest.mark.parametrize("op", cases.OPS)
def test_every_engine_gives_the_reference_s_results(engine, op):
    for seed, dtype in enumerate(["float32", "float64", "uint8", "int64"] * 8):
        case = cases.generate(op, seed, dtype=dtype)
        with tr.engine(engine):
            case.check(case.run(tr))


def test_under_native_nothing_is_compiled_or_loaded():
    code = """
from tests import cases
for op in cases.OPS:
    for dtype in ("float32", "uint8"):
        cases.generate(op, 0, dtype=dtype).run(tr)
x = np.ones((1, 99, 99, 4), "uint8")
tr.conv(x, np.ones((3, 3, 4, 4), int), layout="NHWC")
tr.max_pool(x, 13, layout="NHWC", stride=1, return_indices=True)
tr.conv_transpose(x[:, :2, :2] / 2, np.ones((9, 9, 1, 4)), layout="NHWC", stride=9)
tr.prepare(tr.conv, np.ones(3), layout="W", activation="gelu")(np.ones(9))
tr.curvature.input_factor(x / 2, 3, layout="NHWC")
print({"llvmlite", "numba"} & set(sys.modules))
with tr.engine("auto"):
    print(tr.explain("max_pool", (8,), 2, layout="W").algorithm)
"""
    done = python(code, TRANSOM_ENGINE="native")
    assert done.stdout == "set()\nTransom's kernel: pool\n", done.stderr


def test_kernels_takes_calls_that_are_too_small_to_gain():
    indices = {"dtype": "uint8", "return_indices": True}
    assert "direct lowering" in choice(dtype="int32")
    assert choice("max_pool", **indices) == "Transom's kernel: pool"
    with tr.engine("kernels"):
        assert "through floats" in choice(dtype="int32")
        assert choice("max_pool", **indices) == "Transom's kernel: pool"
        assert "separable lowering" in choice("max_pool", dtype="int64")
        refused = choice("avg_pool", dtype="complex64")
        assert "lowering, because the kernels compute in float32" in refused


def test_an_explicit_algorithm_outranks_the_engine():
    with tr.engine("native"):
        assert choice() == "the direct lowering, because the engine is 'native'"
        assert choice(algorithm="winograd") == "Transom's kernel: winograd"
    with tr.engine("kernels"):
        assert choice(algorithm="im2row") == "the im2row lowering"


def test_a_repeated_call_and_a_step_follow_the_engine():
    # Winograd's algorithm rounds where the lowering is exact, which tells the two apart.
    rng = np.random.default_rng(0)
    x, kernel = [rng.integers(-9, 9, s).astype("f") for s in [(1, 48, 48, 64), (3, 3, 64, 64)]]
    step = tr.prepare(tr.conv, kernel, layout="NHWC")
    for function in (step, lambda x: tr.conv(x, kernel, layout="NHWC")):
        for engine in ("auto", "native", "auto"):
            with tr.engine(engine):
                assert (function(x) % 1 == 0).all() == (engine == "native")


def test_engines_nest_and_end_with_an_error_too():
    native = tr.engine("Native")
    with native:
        with pytest.raises(KeyError), tr.engine("kernels"), native, tr.engine("auto"):
            assert on_kernels()
            raise KeyError
        assert not on_kernels()
    assert on_kernels()


def test_other_threads_and_tasks_keep_their_own():
    async def task(name):
        with tr.engine(name):
            await asyncio.sleep(0)
            return on_kernels()

    async def both():
        return await asyncio.gather(task("native"), task("auto"), task("native"))

    assert asyncio.run(both()) == [False, True, False]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with tr.engine("native"):
            assert pool.submit(on_kernels).result()


@pytest.mark.parametrize("name", ["kernel", "", None, 1])
def test_a_wrong_name_is_refused(name):
    with pytest.raises((TypeError, ValueError), match=r"engine=.*'auto', 'native', 'kernels'"):
        tr.engine(name)


def test_a_wrong_default_is_named_by_the_first_call():
    done = python("print('imported'); tr.max_pool([1], 1, layout='W')", TRANSOM_ENGINE="fast")
    assert done.stdout == "imported\n"
    assert "ValueError: TRANSOM_ENGINE='fast' is not known" in done.stderr
