"""Threads, forks, interrupts, the compile cache and repeated calls."""

import os
import re
import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from llvmlite.binding.context import GlobalContextRef

import transom as tr
from tests import cases, reference
from tests.kernels.processes import finish, posix, run, start
from transom.kernels.cpu.compiler import units
from transom.kernels.cpu.target import target
from transom.ops.wrappers import FUNCTIONS, wrappable


def test_a_later_process_loads_no_numba_and_a_new_shape_compiles_nothing(filled_cache):
    code = """
    patches()
    tr.patches(np.ones((3, 4, 5, 6), "f2"), 2, layout="*", padding="same", pad_mode="wrap")
    print("numba" in sys.modules)
    """
    assert run(code, TRANSOM_CACHE_DIR=filled_cache) == "False\n"


def test_two_processes_rebuild_a_damaged_cache_at_once(filled_cache):
    for file in filled_cache.glob("transom_patches-*"):
        file.write_bytes(file.read_bytes()[:-40] + b"?" * 40)
    for file in filled_cache.glob("transom_run-*"):
        file.write_bytes(b"")
    processes = [start("patches()", TRANSOM_CACHE_DIR=filled_cache) for _ in range(2)]
    output = "".join([finish(process) for process in processes])
    assert "Compiling the kernel patches" in output and "Compiling the kernel run" in output
    assert run("patches()", TRANSOM_CACHE_DIR=filled_cache) == ""
    assert not list(filled_cache.glob("*.tmp"))


def test_changed_kernel_sources_make_the_cache_stale(filled_cache, tmp_path):
    package = shutil.copytree(tr.__path__[0], tmp_path / "src" / "transom")
    code = (
        "from transom.kernels.cpu.compiler import cache; print(cache.read('transom_run') is None)"
    )
    variables = {"TRANSOM_CACHE_DIR": filled_cache, "PYTHONPATH": package.parent}
    assert run(code, **variables) == "False\n"
    with open(
        package / "kernels" / "cpu" / "tiles" / "nests_code.py", "a", encoding="utf-8"
    ) as source:
        source.write("# changed\n")
    assert run(code, **variables) == "True\n"


@pytest.fixture(scope="module")
def product():
    return units.optimised_module(units.Unit("gemm_3", "float32"))


def test_a_module_is_in_a_context_that_the_garbage_collector_cannot_free_before_it(product):
    assert isinstance(product._context, GlobalContextRef)


def test_no_vector_of_the_matrix_product_is_wider_than_a_register(product):
    # LLVM would take one of three registers apart lane by lane, which is 30 times slower.
    lanes = re.findall(r"<(\d+) x float>", str(product))
    assert set(map(int, lanes)) == {target().vector // 4}


def test_it_works_with_nowhere_to_write_and_with_numba_disabled(tmp_path):
    (tmp_path / "file").touch()
    code = "patches(); from transom.kernels import cache_folder; print(cache_folder())"
    output = run(code, TRANSOM_CACHE_DIR=tmp_path / "file" / "cache", NUMBA_DISABLE_JIT=1)
    assert "Compiling" in output and output.endswith("None\n")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"TRANSOM_NUM_THREADS": 3, "OMP_NUM_THREADS": 1}, 3),
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"TRANSOM_NUM_THREADS": "many", "OMP_NUM_THREADS": 4}, 4),
    ],
)
def test_the_environment_sets_the_threads(variables, expected):
    code = "conv(); print(tr.get_num_threads(), threading.active_count())"
    assert run(code, **variables).endswith(f"{expected} {expected}\n")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_limits_the_threads_until_they_are_set():
    code = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    conv(); before = threading.active_count()
    tr.set_num_threads(3)
    conv(); print(before, threading.active_count())
    """
    assert run(code).endswith("1 3\n")


@pytest.mark.parametrize("n", [0, -1, 2.0, "2", None, 10**6])
def test_a_bad_thread_count_is_refused(n):
    before = tr.get_num_threads()
    with pytest.raises((TypeError, ValueError), match="n="):
        tr.set_num_threads(n)
    assert tr.get_num_threads() == before


def test_concurrent_callers_get_their_own_results():
    rng = np.random.default_rng(0)
    inputs = (
        rng.standard_normal((8, 2, 30, 30, 24), "f"),
        rng.standard_normal((8, 3, 3, 24, 24), "f"),
    )

    def work(i):
        y = tr.conv(inputs[0][i % 8], inputs[1][i % 8], layout="NHWC")
        return tr.max_pool(y, 2, layout="NHWC")

    expected = [work(i) for i in range(8)]
    with ThreadPoolExecutor(6) as pool:
        for i, result in enumerate(pool.map(work, range(96))):
            np.testing.assert_array_equal(result, expected[i % 8])


@posix
def test_a_child_forked_in_the_middle_of_use_has_threads_of_its_own():
    code = """
    expected, stop = conv(), threading.Event()
    def busy():
        while not stop.is_set(): conv()
    threading.Thread(target=busy).start()
    statuses = []
    for _ in range(8):
        if (child := os.fork()) == 0:
            os._exit(0 if np.array_equal(conv(), expected) and threading.active_count() == 2 else 1)
        statuses.append(os.waitpid(child, 0)[1])
    stop.set()
    print(statuses)
    """
    assert run(code, TRANSOM_NUM_THREADS=2).endswith(f"{[0] * 8}\n")


@posix
def test_an_interrupt_ends_a_call_that_would_take_hours_and_leaves_the_library_usable():
    code = """
    import signal
    expected, ones = conv(), np.ones(10**8, "f")
    tr.conv(ones[:99], ones[:9], layout="W")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(3, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        tr.conv(ones, ones[:400_000], layout="W", algorithm="direct")
    except KeyboardInterrupt:
        print(np.array_equal(conv(), expected))
    """
    assert run(code).endswith("True\n")


@posix
def test_a_second_interrupt_during_the_wait_for_helpers_keeps_no_array_alive():
    code = """
    import signal, weakref
    taps, left, references = np.ones(20_000, "f"), [], []
    def interrupt(_, frame):
        if left and frame.f_code.co_filename.endswith("launch.py"): raise left.pop()
    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    for _ in range(5):
        ones, left[:] = np.ones(10**7, "f"), [KeyboardInterrupt] * 2
        references.append(weakref.ref(ones))
        try:
            tr.conv(ones, taps, layout="W", algorithm="direct")
        except KeyboardInterrupt:
            del ones
    signal.setitimer(signal.ITIMER_REAL, 0)
    print([reference() for reference in references])
    """
    assert run(code, TRANSOM_NUM_THREADS=4).endswith(f"{[None] * 5}\n")


@posix
def test_a_signal_handler_may_call_the_library_in_the_middle_of_a_call():
    code = """
    import signal
    long, taps = rng.integers(0, 3, 10**6).astype("f"), rng.integers(0, 3, 10**4).astype("f")
    small, large, inner = conv(), tr.conv(long, taps, layout="W"), []
    signal.signal(signal.SIGALRM, lambda *_: inner.append(np.array_equal(conv(), small)))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.02)
    same = np.array_equal(tr.conv(long, taps, layout="W"), large)
    signal.setitimer(signal.ITIMER_REAL, 0)
    print(same, set(inner))
    """
    assert run(code, TRANSOM_NUM_THREADS=3).endswith("True {True}\n")


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' states from /proc")
def test_more_helpers_than_cores_give_the_same_result_and_then_go_to_sleep():
    code = """
    import time
    tr.set_num_threads(1)
    expected = conv()
    tr.set_num_threads(7)
    assert all(np.array_equal(conv(), expected) for _ in range(200))
    files = [f"/proc/self/task/{thread.native_id}/stat" for thread in threading.enumerate()[1:]]
    while any(open(file).read().split()[2] != "S" for file in files):
        time.sleep(0.01)
    print(len(files), np.array_equal(conv(), expected))
    """
    assert run(code).endswith("6 True\n")


def test_threads_that_are_coroutines_of_the_caller_leave_the_work_to_it():
    code = """
    tr.set_num_threads(1)
    expected = conv()
    threading.Thread.start = threading.Thread.run  # As under gevent, which has one real thread.
    tr.set_num_threads(3)
    print(np.array_equal(conv(), expected))
    """
    assert run(code).endswith("True\n")


def test_weights_that_change_in_place_are_packed_again():
    for size in (4, 60):
        x, w = np.ones((2, size, size, 16), "f"), np.zeros((1, 1, 16, 64), "f")
        for value in (1, 2, 3):
            w[...] = value
            assert (tr.conv(x, w, layout="NHWC") == 16 * value).all()


@pytest.mark.parametrize("op", cases.OPS)
def test_a_repeated_call_reads_its_new_arrays(op):
    for case in cases.sample(op, 25):
        first = case.run(tr)
        other = case.map(
            lambda a: a if a.dtype.kind == "i" else np.array(np.flip(a) + 1, order="C")
        )
        other.check(other.run(tr))
        case.check(first)


def test_a_repeated_unpooling_checks_its_new_indices():
    for _ in range(2):
        tr.max_unpool(np.ones(2), np.array([0, 3]), layout="W", output_size=4)
    with pytest.raises(ValueError, match="indices holds 4"):
        tr.max_unpool(np.ones(2), np.array([0, 4]), layout="W", output_size=4)


def test_a_repeated_call_tells_arrays_and_settings_apart():
    a, b = np.arange(3.0), np.array([5.0, 0, -1])
    for x, grad in [(a, a), (a, b), (b, a), (a, a)]:
        expected = reference.conv_kernel_grad(x, grad, 3, layout="W", padding="same")
        np.testing.assert_array_equal(
            tr.conv_kernel_grad(x, grad, 3, layout="W", padding="same"), expected
        )
    for good, bad in [(1, True), (2, 2.0), ([2], [2.0]), (np.int64(2), np.int64(2).view("f8"))]:
        tr.max_pool(a, good, layout="W")
        with pytest.raises(TypeError, match="window"):
            tr.max_pool(a, bad, layout="W")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: tr.patches(x, 3, layout="HW", padding=10**6),
        lambda x: tr.patches(x, 10**6, layout="HW", padding="same"),
        lambda x: tr.conv(x, x, layout="HW", padding=10**7, pad_mode="wrap"),
        lambda x: tr.conv_transpose(x, x, layout="HW", stride=10**6),
        lambda x: tr.conv_transpose(
            x, x, layout="HW", stride=10**6, padding=15 * 10**5, algorithm="dilation"
        ),
        lambda x: tr.conv(
            np.tile(x, (1000, 1000)), np.tile(x, (500, 500)), layout="HW", algorithm="im2row"
        ),
        lambda x: tr.curvature.input_factor(
            x, 3, layout="HW", padding=10**6, approximation="reduce"
        ),
        lambda x: tr.max_pool(x, 1, layout="HW", padding=10**7),
        lambda x: tr.adaptive_avg_pool(x, 10**7, layout="HW"),
        lambda x: tr.max_unpool(x, x.astype(int), layout="HW", output_size=10**7),
        lambda x: tr.fold(x[None, None], 4, layout="HW", output_size=10**7, stride=10**7),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_result_that_cannot_fit_is_refused_with_its_size(call, dtype):
    with pytest.raises(ValueError, match=r"would take [\d,.]+ GB.*Check window") as caught:
        call(np.ones((4, 4), dtype))
    assert isinstance(caught.value, MemoryError)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_limit_on_the_process_counts_as_its_memory():
    code = """
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    try:
        tr.patches(np.ones(4), 1, layout="W", padding=2 * 10**8)
    except ValueError as error:
        print(error)
    """
    assert "would take 3.2 GB, but only 2.0 GB" in run(code)


def test_an_operation_may_change_a_kernel_s_result_in_place():
    @wrappable
    def doubled_maxima(x):
        y = tr.max_pool(x, 2, layout="W")
        y *= 2
        return y

    del FUNCTIONS["doubled_maxima"]
    for _ in range(3):
        assert doubled_maxima(np.arange(4.0)).tolist() == [2, 6]
        assert tr.lp_pool(np.array([3.0, 4]), 2, layout="W").tolist() == [5]


def test_a_memory_mapped_second_argument_is_read_where_it_lies(tmp_path):
    x = np.ones((4, 128, 128, 2), "f")
    grad = np.lib.format.open_memmap(tmp_path / "grad.npy", "w+", "f", (4, 128, 128, 32))
    grad[...] = 1
    tr.conv_kernel_grad(x, grad, 1, layout="NHWC")
    tracemalloc.start()
    found = tr.conv_kernel_grad(x, grad, 1, layout="NHWC")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found == 4 * 128 * 128).all() and peak < grad.nbytes / 8


def test_a_new_numba_makes_the_cache_stale(filled_cache):
    code = """
    import importlib.metadata
    importlib.metadata.version = lambda name: "99"
    from transom.kernels.cpu.compiler import cache
    print(cache.read("transom_run"))
    """
    assert run(code, TRANSOM_CACHE_DIR=filled_cache) == "None\n"
