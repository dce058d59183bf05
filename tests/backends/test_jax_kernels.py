"""Transom's kernels inside XLA's programs: where they run, where they must not, and how."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.backends import test_jax
from tests.backends.calls import FIRST, LAST, as_function, make, name_of
from tests.backends.libraries.jax import jit
from tests.backends.libraries.jax_kernels import LIBRARY
from tests.backends.test_gradients import differentiable, generated
from tests.backends.test_jax_sharding import COLLECTIVES
from transom import curvature
from transom.backends.jax import ffi
from transom.compat import jax as compat

each_op = pytest.mark.parametrize("op", cases.OPS)


def integers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype("float32")


def lowered(function, *arrays, engine="kernels"):
    with tr.engine(engine):
        return jit(lambda *arrays: function(*arrays)).lower(*arrays)


def kernels_in(program):
    return program.as_text().count(f"@{ffi.TARGET}")


def block(x, kernel):
    y = tr.conv(x, kernel, algorithm="auto", **LAST)
    return tr.max_pool(y, 2, layout="NHWC")


def step(x, kernel):
    y, pull_back = jax.vjp(block, x, kernel)
    return y, *pull_back(y)


SMALL = integers(4, 6, 8, 3), integers(3, 3, 3, 5)


def natively(function, *arrays):
    return lowered(function, *arrays, engine="native").compile()(*arrays)


def assert_all_equal(actual, expected):
    jax.tree.map(assert_array_equal, actual, expected)


@each_op
def test_every_operation_is_a_custom_call_unless_the_engine_is_native(op):
    case = cases.generate(op, 0, ranks=(2,))
    if op == "lp_pool":  # Higher powers are scaled within each window, which no kernel does.
        case = case.using(p=2)
    assert kernels_in(lowered(as_function(case), *case.arrays))
    for engine in ("native", "auto"):  # It is too small to gain.
        assert not kernels_in(lowered(as_function(case), *case.arrays, engine=engine))


def test_a_backward_pass_follows_the_engine_of_its_forward():
    def both(x, kernel):
        with tr.engine("kernels"):
            y, pull_back = jax.vjp(block, x, kernel)
        return pull_back(y)

    program = lowered(both, *SMALL, engine="native")
    assert kernels_in(program) == 5
    assert "convolution" not in program.as_text()


def test_a_large_call_takes_the_kernels_by_itself():
    arrays = integers(2, 40, 40, 32), integers(3, 3, 32, 32)
    assert kernels_in(lowered(step, *arrays, engine="auto")) >= 3


#: Large enough for several tiles and threads.
LARGE = [
    make("conv", (2, 45, 37, 40), [3, 3, 40, 72], bias=[72], algorithm="direct", **LAST),
    make("conv", (2, 48, 61, 50), [48, 1, 5, 5], groups=48, stride=2, **FIRST),
    make("conv_transpose", (2, 24, 30, 27), [24, 20, 4, 4], stride=2, bias=[20], **FIRST),
    make("conv_kernel_grad", (3, 50, 47, 24), [3, 50, 47, 40], 3, **LAST),
    make("max_pool", (3, 40, 65, 70), 3, stride=2, return_indices=True, **FIRST),
    make("avg_pool", (3, 65, 70, 40), 5, stride=2, **LAST),
    make("adaptive_max_pool", (3, 65, 70, 40), (9, 11), layout="NHWC"),
    make("patches", (2, 20, 61, 50), 3, patch_layout="N(Chw)(HW)", pad_value=7, **FIRST),
    make("fold", (2, 180, 3050), 3, output_size=(61, 50), patch_layout="N(Chw)(HW)", **FIRST),
]


@pytest.mark.parametrize("case", LARGE, ids=name_of)
def test_calls_that_cross_tiles_and_threads(case):
    """The plain loops would take minutes, so the peer is JAX without the kernels."""
    function, arrays = differentiable(case)

    def both(*arrays):
        y, pull_back = jax.vjp(function, *arrays)
        return as_function(case)(*arrays), pull_back(y % 3)

    program = lowered(both, *arrays)
    assert kernels_in(program) > 1
    pairs = map(jax.tree.leaves, (program.compile()(*arrays), natively(both, *arrays)))
    for actual, expected in zip(*pairs, strict=True):
        assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_winograd_can_be_asked_for_and_recovers_from_a_nan():
    x, kernel = integers(1, 9, 10, 4), integers(3, 3, 4, 5)
    expected = reference.conv(x, kernel, **LAST)
    convolve = partial(tr.conv, algorithm="winograd", **LAST)
    assert_allclose(convolve(jnp.asarray(x), kernel), expected, atol=1e-3)
    x[0, 4, 4, 0] = np.nan
    assert_array_equal(convolve(jnp.asarray(x), kernel), reference.conv(x, kernel, **LAST))


def test_operands_are_read_where_they_lie():
    def both(x, kernel):
        y, pull_back = jax.vjp(partial(tr.conv, **FIRST), x, kernel)
        return y, pull_back(y)

    text = lowered(both, integers(2, 3, 6, 7), integers(5, 3, 3, 3)).compile().as_text()
    assert " transpose(" not in text
    assert " copy(" not in text


@each_op
def test_eager_calls_and_64_bit_mode(op):
    with tr.engine("kernels"):
        test_jax.test_eager_calls(op)
        with jax.enable_x64(True):
            case = cases.generate(op, 0, dtype="float64", ranks=(1, 2))
            case.check(LIBRARY.run(as_function(case), *case.arrays))


def test_reduce_tells_footprints_of_one_shape_apart_and_writes_its_dtype():
    x, settings = 20 * integers(9, 40), {"layout": "HW", "dtype": "uint8"}
    for footprint in (np.eye(3, dtype=bool), np.eye(3, dtype=bool)[::-1]):
        program = lowered(partial(tr.reduce, window=footprint, reduction="median", **settings), x)
        assert kernels_in(program) == 1
        expected = reference.reduce(x, footprint, "median", **settings)
        assert_array_equal(program.compile()(x), expected, strict=True)


def test_without_jit():
    case = make("conv", (1, 5, 6, 2), [3, 3, 2, 4], **LAST)
    with tr.engine("kernels"), jax.disable_jit():
        case.check(np.asarray(case.run(tr, jnp.asarray)))


@each_op
def test_vmap_of_both_modes_to_second_order(op):
    with tr.engine("kernels"):
        test_jax.test_vmap_of_both_modes_to_second_order(generated(op, 2)[0])


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("axes", [(0, None), (None, 4), (2, 0)])
def test_vmap_over_either_operand(batch, axes):
    shapes = [(batch, 3, 6, 8), (5, 3, 3, 3)]
    stacks = [integers(3, *shape) for shape in shapes]
    arrays = [x[0] if a is None else np.moveaxis(x, 0, a) for x, a in zip(stacks, axes)]

    def both(x, kernel):
        y, pull_back = jax.vjp(partial(tr.conv, bias=integers(5), **FIRST), x, kernel)
        return y, pull_back(y)

    program = lowered(jax.vmap(both, axes), *arrays)
    assert kernels_in(program) == 3
    assert_all_equal(program.compile()(*arrays), natively(jax.vmap(both, axes), *arrays))


def test_threads_may_run_programs_with_independent_calls_at_once():
    x, kernels = integers(2, 40, 40, 16), [integers(3, 3, 16, n) for n in (16, 17, 18, 19)]

    def branches(x):
        return [tr.conv(x, kernel, algorithm="direct", **LAST) for kernel in kernels]

    compiled, expected = lowered(branches, x).compile(), natively(branches, x)
    with ThreadPoolExecutor(4) as threads:
        for results in threads.map(lambda i: jax.block_until_ready(compiled(i * x)), [1] * 40):
            assert_all_equal(results, expected)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit, None], ids=str)
def test_a_sharded_batch_stays_native_and_is_not_gathered(kind):
    mesh = jax.make_mesh((2,), ("batch",), (kind or AxisType.Auto,))
    by_batch, (x, kernel) = NamedSharding(mesh, PartitionSpec("batch")), SMALL

    def by_input(x):
        return step(x, kernel)[:2]

    with tr.engine("kernels"):
        if kind is None:  # Nothing in the trace tells that the program will be partitioned.
            program = jax.jit(by_input, in_shardings=by_batch).lower(x)
        else:
            program = jit(by_input).lower(jax.device_put(x, by_batch))
    assert not kernels_in(program)
    compiled = program.compile()
    assert not COLLECTIVES.findall(compiled.as_text())
    assert_all_equal(compiled(jax.device_put(x, by_batch)), natively(step, *SMALL)[:2])


def test_inside_shard_map_each_device_runs_the_kernels():
    mesh, by_batch = jax.make_mesh((2,), ("batch",), (AxisType.Auto,)), PartitionSpec("batch")
    specs = {"in_specs": (by_batch, PartitionSpec()), "mesh": mesh}
    mapped = jax.shard_map(step, out_specs=(by_batch, by_batch, PartitionSpec()), **specs)
    program = lowered(mapped, *SMALL)
    assert kernels_in(program) == 5
    assert_all_equal(program.compile()(*SMALL), natively(step, *SMALL))


def test_an_unknown_digest_is_an_error():
    lowered(block, *SMALL)
    call = jax.ffi.ffi_call(ffi.TARGET, jax.ShapeDtypeStruct([8], "uint8"))
    with pytest.raises(jax.errors.JaxRuntimeError, match="this process has not prepared"):
        call(digest=np.int64(1)).block_until_ready()


def python(code, *arguments, **variables):
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_an_export_runs_without_transom(tmp_path):
    with tr.engine("kernels"):
        function = jax.jit(lambda *arrays: step(*arrays))
        assert kernels_in(function.lower(*SMALL))
        exported = jax.export.export(function)(*SMALL)
    assert "custom_call" not in exported.mlir_module()
    (tmp_path / "step").write_bytes(exported.serialize())
    np.savez(tmp_path / "arrays.npz", *SMALL, *natively(step, *SMALL))
    code = """
import pathlib, sys, jax, numpy as np
sys.modules["transom"] = None
folder = pathlib.Path(sys.argv[1])
x, kernel, *expected = np.load(folder / "arrays.npz").values()
results = jax.export.deserialize(bytearray((folder / "step").read_bytes())).call(x, kernel)
print(all(map(np.array_equal, results, expected)))
"""
    assert python(code, tmp_path) == ["True"]


CONVOLVE = """
import sys, jax, numpy as np, transom as tr
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
x, kernel = np.ones((1, 8, 8, 2), "float32"), np.ones((3, 3, 2, 4), "float32")
program = jax.jit(lambda x: tr.conv(x, kernel, layout="NHWC").sum()).lower(x)
print(program.compile()(x), "custom_call" in program.as_text(), any(hits))
print("transom.kernels.cpu.executable" in sys.modules)
"""


def test_a_second_process_uses_the_compilation_cache(tmp_path):
    variables = {
        "TRANSOM_ENGINE": "kernels",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert python(CONVOLVE, **variables) == ["2592.0", "True", "False", "True"]
    assert python(CONVOLVE, **variables) == ["2592.0", "True", "True", "True"]


def test_a_small_call_loads_no_kernel():
    assert python(CONVOLVE) == ["2592.0", "False", "False", "False"]


def test_an_unknown_version_of_the_interface_stays_native(tmp_path):
    header = Path("xla", "ffi", "api", "c_api.h")
    text = Path(jax.ffi.include_dir(), header).read_text(encoding="utf-8")
    (tmp_path / header).parent.mkdir(parents=True)
    (tmp_path / header).write_text(text.replace("API_MAJOR 0", "API_MAJOR 9"), encoding="utf-8")
    code = f"import jax; jax.ffi.include_dir = lambda: {str(tmp_path)!r}{CONVOLVE}"
    assert python(code, TRANSOM_ENGINE="kernels") == ["2592.0", "False", "False", "False"]


@pytest.mark.parametrize("stride", [1, 2])
def test_the_curvature_functions_take_the_kernels(stride):
    x, grad = integers(4, 20, 20, 32), integers(4, 20 // stride, 20 // stride, 16)
    settings = {"window": 3, "stride": stride, **LAST}
    for function, arrays in [
        (curvature.input_factor, [x]),
        (curvature.diagonal_factor, [x, grad]),
        (curvature.per_example_norms, [x, grad]),
    ]:
        program = lowered(partial(function, **settings), *arrays, engine="auto")
        assert kernels_in(program)
        expected = function(*[array.astype("float64") for array in arrays], **settings)
        assert_allclose(program.compile()(*arrays), expected, atol=1e-5 * np.abs(expected).max())


def test_a_compat_function_takes_the_kernels():
    function = partial(compat.conv_general_dilated, window_strides=(1, 1), padding="SAME")
    arrays = integers(2, 16, 20, 20), integers(16, 16, 3, 3)
    program = lowered(function, *arrays, engine="auto")
    assert kernels_in(program) == 1
    expected = jax.lax.conv_general_dilated(*arrays, (1, 1), "SAME")
    assert_allclose(program.compile()(*arrays), expected, atol=1e-5 * np.abs(expected).max())
