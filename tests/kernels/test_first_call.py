"""A first call, which imports and compiles, under forks, signals and bad settings."""

import os
import subprocess
import sys

import pytest

from tests.kernels.processes import posix, run
from transom.kernels.cpu.target import target


@pytest.fixture
def one_to_compile(filled_cache):
    for file in filled_cache.glob("transom_run-*"):
        file.unlink()
    return filled_cache


@posix
@pytest.mark.parametrize("moment", ["transom.kernels.cpu.compiler.units", "numba"])
def test_a_fork_waits_for_the_first_call_of_another_thread(one_to_compile, moment):
    code = f"""
    import signal, time
    signal.alarm(300)
    reached, forking, lock = threading.Event(), threading.Event(), threading.Lock()
    class Pause:
        def find_spec(self, name, *_):
            if name == {moment!r} and not reached.is_set():
                reached.set(), forking.wait(), time.sleep(0.2)
            if name == {moment!r} == "numba":
                with lock: pass  # As a logging handler of a library that guards its own forks.
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release,
                        after_in_child=lock.release)
    sys.meta_path.insert(0, Pause())
    thread = threading.Thread(target=patches)
    thread.start(), reached.wait(), forking.set()
    if (child := os.fork()) == 0:
        signal.alarm(300), patches(), os._exit(0)
    print(os.waitpid(child, 0)[1], thread.join())
    """
    assert run(code, TRANSOM_CACHE_DIR=one_to_compile).endswith("0 None\n")


def test_a_first_call_imports_only_while_forks_wait(one_to_compile):
    code = """
    from transom.kernels.exclusion import preparing
    exposed = []
    class Watch:
        def find_spec(self, name, *_):
            if not preparing._is_owned(): exposed.append(name)
    sys.meta_path.insert(0, Watch())
    patches(), tr.get_num_threads(), tr.patches(np.ones(10**7, "f"), 1, layout="W")
    print(exposed)
    """
    assert run(code, TRANSOM_CACHE_DIR=one_to_compile).endswith("[]\n")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_at_any_import_of_a_first_call_is_heard_and_breaks_nothing(one_to_compile, name):
    code = f"""
    import signal
    signal.signal(signal.{name}, signal.default_int_handler)
    seen, heard = set(), 0
    class Press:
        def find_spec(self, name, *_):
            if name not in seen:
                seen.add(name), signal.raise_signal(signal.{name})
    sys.meta_path.insert(0, Press())
    while True:
        try:
            patches(), tr.get_num_threads()
            break
        except KeyboardInterrupt:
            heard += 1
    sys.meta_path.pop(0)
    import numba
    restored = signal.getsignal(signal.{name}) is signal.default_int_handler
    print(heard > 2, restored, numba.njit(lambda a: a + 1)(1))
    """
    output = run(code, TRANSOM_CACHE_DIR=one_to_compile)
    assert output == "Compiling the kernel run\nTrue True 2\n"


@pytest.mark.parametrize("cpu", ["no-such-cpu", "haswell" if target().is_arm else "apple-m1"])
def test_an_unknown_cpu_is_refused(cpu):
    code = """
    for _ in range(2):
        try:
            patches()
        except ValueError as error:
            print(error)
    """
    assert run(code, NUMBA_CPU_NAME=cpu).count(f"NUMBA_CPU_NAME={cpu!r} is not") == 2


def warmup(prelude, folder, **variables):
    code = f"{prelude}; from transom.cli import main; raise SystemExit(main(['warmup']))"
    env = os.environ | {"TRANSOM_CACHE_DIR": str(folder), **variables}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@posix
def test_warmup_fails_when_the_disk_takes_no_more(tmp_path):
    done = warmup("from resource import *; setrlimit(RLIMIT_FSIZE, (99, 99))", tmp_path)
    assert (done.returncode, done.stdout, list(tmp_path.iterdir())) == (1, "", [])
    assert f"could not be written to {tmp_path}: File too large" in done.stderr


def test_warmup_names_an_unknown_cpu(tmp_path):
    done = warmup("pass", tmp_path, NUMBA_CPU_NAME="no-such-cpu")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "transom warmup: NUMBA_CPU_NAME='no-such-cpu'" in done.stderr
