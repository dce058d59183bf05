"""The sentences of docs/guarantees.md that the tests of no single package hold."""

import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from transom import kernels
from transom.compat import ndimage
from transom.kernels.cpu.runtime import memory

PAGE = (Path(__file__).parents[1] / "docs" / "guarantees.md").read_text("utf-8")
LAST = {"layout": "NHWC"}
MB = 10**6


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


# Accuracy


def test_each_tap_of_a_long_filter_costs_at_most_one_rounding():
    x, kernel = np.full(10_100, 288.15, "float32"), np.full(10_000, 1e-4, "float32")
    exact = float(x[0]) * float(kernel[0]) * len(kernel)
    assert_allclose(tr.conv(x, kernel, layout="W"), exact, rtol=6e-8 * len(kernel))
    assert_allclose(tr.conv(x.astype("float64"), kernel, layout="W"), exact, rtol=1e-11)


@pytest.mark.parametrize("scale", [2e-19, 1e18])
def test_traced_squares_hold_their_documented_range(framework, scale):
    norm = framework.trace(lambda x: tr.lp_pool(x, 2, layout="W"))
    y = norm(framework.array(np.array([3, 4], "float32") * scale))
    assert_allclose(framework.numpy(y), [5 * scale], rtol=1e-6)


def full_precision(framework):
    return re.search(rf"^\| {framework} \| `(.*)` \|$", PAGE, re.MULTILINE)[1]


def turn_off_reduced_precision(framework, **modules):
    exec(full_precision(framework), modules)


def test_pytorch_s_precision_is_its_own_to_set():
    """In a new process, since importing PyTorch's own test suite locks these flags."""
    code = f"""
import torch, transom as tr
flags = torch.backends.cudnn, torch.backends.cuda.matmul
assert [flag.allow_tf32 for flag in flags] == [True, False]
{full_precision("PyTorch")}
tr.conv(torch.ones(1, 5, 5, 2), torch.ones(3, 3, 2, 2).numpy(), layout="NHWC")
assert not any(flag.allow_tf32 for flag in flags)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tensorflow_s_precision_is_its_own_to_set():
    import tensorflow as tf

    config = tf.config.experimental
    assert config.tensor_float_32_execution_enabled()
    try:
        turn_off_reduced_precision("TensorFlow", tf=tf)
        tr.conv(tf.ones([1, 5, 5, 2]), ones(3, 3, 2, 2), **LAST)
        assert not config.tensor_float_32_execution_enabled()
    finally:
        config.enable_tensor_float_32_execution(True)


def test_jax_s_precision_reaches_convolutions_and_curvature_and_rules_out_winograd():
    import jax

    rng, shapes = np.random.default_rng(0), [(2, 56, 56, 64), (3, 3, 64, 64)]
    x, kernel = [rng.integers(-9, 9, shape).astype("float32") for shape in shapes]

    def products():
        def both(x):
            return tr.conv(x, kernel, **LAST), tr.curvature.output_factor(x, **LAST)

        text = jax.export.export(jax.jit(both), platforms=["tpu"])(x).mlir_module()
        return {
            "HIGHEST" in line for line in re.findall(r"hlo\.(?:convolution|dot_general).*", text)
        }

    def is_exact():
        y = tr.conv(jax.numpy.asarray(x), kernel, **LAST)
        return np.array_equal(y, tr.conv(x, kernel, algorithm="direct", **LAST))

    assert products() == {False} and not is_exact()
    with tr.engine("native"):
        assert is_exact()
    try:
        turn_off_reduced_precision("JAX", jax=jax)
        assert products() == {True} and is_exact()
    finally:
        jax.config.update("jax_default_matmul_precision", None)


# Result dtypes


def test_complex_numbers_keep_or_give_their_dtype():
    x = ones(4, dtype="complex64")
    results = [tr.patches(x, 2, layout="W"), tr.conv(x, ones(2), layout="W")]
    results += [tr.avg_pool(x, 2, layout="W"), tr.lp_pool(x, 2, layout="W")]
    results += [tr.conv(ones(4), x, layout="W")]
    assert {y.dtype.name for y in results} == {"complex64"}


@pytest.mark.parametrize(
    ("op", "dtype", "settings", "compiled"),
    [
        ("conv", "float32", {}, True),
        ("conv", "float16", {}, True),
        ("max_pool", "float64", {}, True),
        ("avg_pool", "uint8", {}, True),
        ("conv", "int32", {}, True),
        ("max_pool", "int16", {"return_indices": True}, True),
        ("max_pool", "int16", {}, True),
        ("max_pool", "int32", {"return_indices": True}, True),
        ("max_pool", "int64", {}, False),
        ("avg_pool", "complex64", {}, False),
        ("conv", "complex64", {}, True),
    ],
)
def test_which_numpy_dtypes_run_on_the_kernels(op, dtype, settings, compiled, monkeypatch):
    borrowed, borrow = [], memory.borrow
    monkeypatch.setattr(memory, "borrow", lambda size: borrowed.append(size) or borrow(size))
    window = ones(3, 3, dtype=dtype) if op == "conv" else 3
    getattr(tr, op)(ones(200, 200, dtype=dtype), window, layout="HW", **settings)
    assert bool(borrowed) == compiled


# Limits


def layout_of(length):
    return tr.patches(ones(3), 1, layout="W".ljust(length))


def signature_of(length):
    return tr.transforms.vectorize(abs, signature="()->()".ljust(length))


@pytest.mark.parametrize(
    ("row", "limit", "call"),
    [
        ("spatial axes | 16", 16, lambda n: tr.max_pool(ones(*[1] * n), 1, layout="*")),
        ("a layout string | 256", 256, layout_of),
        ("`vectorize` | 4096", 4096, signature_of),
        ("output size | 2⁴⁸", 2**48, lambda n: tr.max_pool(ones(3), 1, layout="W", stride=n)),
        ("output size | 2⁴⁸", 2**48, lambda n: tr.max_pool(ones(3), n, layout="W", padding="same")),
        ("threads | 1024", 1024, tr.set_num_threads),
    ],
)
def test_a_limit_is_reached_and_not_passed(row, limit, call, monkeypatch):
    monkeypatch.setattr(kernels.threads, "_chosen", None)
    assert row in PAGE
    call(limit)
    with pytest.raises(ValueError, match=rf"{limit}|2\*\*48"):
        call(limit + 1)


@pytest.mark.parametrize(
    ("reduction", "name"), [("var", "ddof"), *[(r, "min_count") for r in ("sum", "max", "median")]]
)
@pytest.mark.parametrize("skip_nan", [False, True])
def test_no_window_has_a_count_beyond_32_bits(framework, reduction, name, skip_nan):
    settings = {"layout": "W", "padding": 1, "skip_nan": skip_nan, name: 2**32 + 1}
    y = tr.reduce(framework.array(ones(4)), 3, reduction, **settings)
    assert_array_equal(framework.numpy(y), np.full(4, np.nan))


def test_indices_have_64_bits():
    x = np.broadcast_to(np.arange(2**17, dtype="float32"), (2**17, 2**17))
    y, indices = tr.max_pool(x, 2, layout="HW", stride=2**17 - 2, return_indices=True)
    assert_array_equal(y, [[1, 2**17 - 1]] * 2)
    assert_array_equal(indices, np.array([[0], [2**34 - 2**18]]) + y.astype("int64"))


# Memory


def in_a_new_thread(function):
    """Which has no workspace yet. Gives the result, and the peak and the rest of its memory."""
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(function).result()
            kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return result, peak, kept


def masked(x):
    return np.ma.array(x, mask=np.broadcast_to(False, x.shape))


def image(x, dtype):
    return x.view(dtype).reshape(4096, -1)


def as_patches(x, dtype):
    return x.view(dtype).ravel()[: 2**24].reshape(512, 512, 8, 8)


def swapped(x, dtype="int16"):
    return image(x, np.dtype(dtype).newbyteorder())


def with_epilogue(x, kernel):
    step = tr.prepare(tr.conv, kernel, activation="relu", dtype="uint8", **GLOBE)
    return step(image(x, "uint8"), residual=image(x, "uint8"))


KERNEL = ones(3, 3, 32, 32)
GLOBE = {"layout": "HW", "padding": "same", "pad_mode": ("edge", "wrap")}
FOLDED = {"layout": "HW", "output_size": 2052, "stride": 4}
INDICES = {"layout": "HW", "return_indices": True}
#: Calls on 34 MB, and the further results that each may need.
FOOTPRINTS = {
    "conv": (lambda x: tr.conv(x, KERNEL, padding=1, pad_mode="reflect", **LAST), 0),
    "conv_transpose": (lambda x: tr.conv_transpose(x[:1], KERNEL, stride=2, **LAST), 0),
    "narrow conv": (
        lambda x: tr.conv(x.view("uint8")[..., :32], KERNEL, dtype="uint8", **LAST), 0
    ),
    "half conv": (lambda x: tr.conv(x.view("float16")[..., :32], KERNEL, **LAST), 0),
    "integer conv": (
        lambda x: tr.conv(x.view("int8").ravel(), [1, 2], layout="W", dtype="int8"), 0
    ),
    "complex conv": (lambda x: tr.conv(x.view("complex64").ravel(), ones(9), layout="W"), 0),
    "separable": (
        lambda x: tr.conv_separable(x.view("uint8"), [ones(9)] * 2, dtype="uint8", **LAST), 0
    ),
    "fft": (
        lambda x: tr.conv(x.view("uint16").ravel(), ones(999), layout="W", dtype="uint16"), 0
    ),
    "conv_kernel_grad": (lambda x: tr.conv_kernel_grad(x, x, 3, padding=1, **LAST), 0),
    "indices": (lambda x: tr.max_pool(x, 3, return_indices=True, **LAST), 0),
    "avg_pool": (lambda x: tr.avg_pool(x, 21, stride=1, padding="same", **LAST), 0),
    "long mean": (lambda x: tr.avg_pool(x.ravel(), 5000, stride=1, layout="W"), 0),
    "adaptive": (lambda x: tr.adaptive_avg_pool(x, 100, **LAST), 0),
    "lp_pool": (lambda x: tr.lp_pool(x, 3, stride=1, padding=1, **LAST), 0),
    "scaled norms": (lambda x: tr.lp_pool(x, 2, p=300, layout="NCHW"), 0),
    "one norm": (lambda x: tr.lp_pool(x.ravel(), x.size, p=3, layout="W"), 0),
    "quantize": (lambda x: tr.avg_pool(x, 2, stride=1, quantize=np.round, **LAST), 2),
    "long strides": (
        lambda x: tr.conv_transpose(x[:1, :64, :64], ones(16, 16, 8, 32), stride=16, **LAST), 2
    ),
    "wide indices": (lambda x: tr.max_pool(x[:1], 13, stride=1, return_indices=True, **LAST), 3),
    "integers": (lambda x: tr.avg_pool(x.view("uint16")[..., :32], 2, **LAST), 0),
    "narrow reduce": (lambda x: tr.reduce(x.view("uint8"), 3, "mean", dtype="uint8", **LAST), 0),
    "masked": (lambda x: tr.reduce(masked(x.view("int32")), 3, "max", **LAST), 0),
    "masked series": (
        lambda x: tr.reduce(masked(x.ravel()), 30, "std", layout="T", padding="causal"), 0
    ),
    "masked globe": (lambda x: tr.reduce(masked(image(x, "int16")), 5, "mean", **GLOBE), 0),
    "narrow fold": (lambda x: tr.fold(as_patches(x, "uint8"), 8, **FOLDED), 0),
    "half fold": (lambda x: tr.fold(as_patches(x, "float16"), 8, weights=ones(8, 8), **FOLDED), 0),
    "integer weights": (
        lambda x: tr.fold(as_patches(x, "int16"), 8, weights=ones(8, 8, dtype=int), **FOLDED), 0
    ),
    "mean of patches": (lambda x: tr.fold(as_patches(x, "uint8"), 8, reduce="mean", **FOLDED), 5),
    "half gradient": (
        lambda x: tr.conv_kernel_grad(x.view("float16"), x.view("int8")[..., ::4], 1, **LAST), 0
    ),
    "integer gradient": (
        lambda x: tr.conv_kernel_grad(*[image(x, "uint16")] * 2, 5, **GLOBE), 0
    ),
    "integer transpose": (
        lambda x: tr.conv_transpose(x.view("int8"), ones(3, 3, 1, 128, dtype=int), **LAST), 0
    ),
    "repeated padding": (lambda x: tr.conv_transpose(image(x, "float16"), ones(3, 3), **GLOBE), 6),
    "narrow maxima": (lambda x: tr.max_pool(x.view("uint8"), 3, stride=1, **LAST), 0),
    "narrow quantize": (lambda x: tr.avg_pool(x.view("uint8"), 4, quantize=np.round, **LAST), 2),
    "half indices": (
        lambda x: tr.max_pool(image(x, "float16"), (40, 32), stride=(1, 16), **INDICES), 3
    ),
    "integer epilogue": (lambda x: with_epilogue(x, ones(3, 3, dtype=int)), 0),
    "fft epilogue": (lambda x: with_epilogue(x, ones(41, 41)), 0),
    "long separable": (
        lambda x: tr.conv_separable(image(x, "uint8"), [ones(401)] * 2, dtype="uint8", **GLOBE), 0
    ),
    "large taps": (
        lambda x: tr.conv_separable(image(x, "uint16"), [[2**16] * 9] * 2, stride=4, **GLOBE), 0
    ),
    "SciPy's Gaussian": (lambda x: ndimage.gaussian_filter(image(x, "uint8"), 1), 0),
    "SciPy's mean": (lambda x: ndimage.uniform_filter(x.view("float16"), 3, mode="wrap"), 0),
    "SciPy's slopes": (lambda x: ndimage.gaussian_gradient_magnitude(image(x, "int16"), 1), 3),
    "swapped median": (lambda x: tr.reduce(swapped(x), 3, "median", dtype="int16", **GLOBE), 0),
    "swapped maxima": (lambda x: tr.max_pool(swapped(x, "float16"), 2, layout="HW"), 0),
    "swapped conv": (lambda x: tr.conv(swapped(x), [[1, 2]], dtype="int16", **GLOBE), 0),
    "swapped fold": (lambda x: tr.fold(as_patches(x, swapped(x).dtype), 8, **FOLDED), 0),
}  # fmt: skip


@pytest.mark.parametrize("name", FOOTPRINTS)
def test_a_numpy_call_needs_its_result_and_a_few_mb_a_thread(name, monkeypatch):
    monkeypatch.setattr(kernels.threads, "_chosen", 2)
    (call, results), x = FOOTPRINTS[name], np.full((4, 256, 256, 32), 3, "float32")
    call(x)  # This may compile.
    y, peak, _ = in_a_new_thread(lambda: call(x))
    parts = y if isinstance(y, tuple) else [y, y.mask] if np.ma.isMA(y) else [y]
    assert peak <= (1 + results) * sum(each.nbytes for each in parts) + 14 * MB


@pytest.mark.parametrize(("elements", "is_kept"), [(2**22, True), (2**25 + 2**20, False)])
def test_a_huge_window_needs_a_workspace_that_is_kept_up_to_128_mb(elements, is_kept):
    x = np.broadcast_to(np.float32(1), [elements])  # Which has to be packed.
    tr.max_pool(x[:9], 9, layout="W")
    y, peak, kept = in_a_new_thread(lambda: tr.max_pool(x, elements, layout="W"))
    assert y == 1 and x.nbytes <= peak < 2 * x.nbytes
    assert (kept >= x.nbytes) == is_kept


# Threads and the compile cache


def test_a_small_call_starts_no_thread_and_a_cache_may_be_deleted_while_in_use(tmp_path):
    tr.patches(ones(4), 2, layout="W")
    cache = shutil.copytree(kernels.cache_folder(), tmp_path / "cache")
    code = f"""
import shutil, threading, numpy as np, transom as tr
tr.patches(np.arange(4), 2, layout="W")
shutil.rmtree({str(cache)!r})
print(tr.patches(np.arange(3), 2, layout="W").tolist(), threading.active_count())
"""
    env = {**os.environ, "TRANSOM_CACHE_DIR": str(cache), "TRANSOM_NUM_THREADS": "4"}
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert output == "[[0, 1], [1, 2]] 1\n"


def test_the_cache_is_the_first_folder_that_applies(tmp_path, monkeypatch):
    windows = sys.platform == "win32"
    order = {
        "TRANSOM_CACHE_DIR": "",
        "NUMBA_CACHE_DIR": "transom",
        "LOCALAPPDATA" if windows else "XDG_CACHE_HOME": "transom",
        "USERPROFILE" if windows else "HOME": ".cache/transom",
    }
    for name in order:
        monkeypatch.setenv(name, str(tmp_path / name))
    for name, folder in order.items():
        assert kernels.cache_folder() == tmp_path / name / folder
        monkeypatch.delenv(name)
    (tmp_path / "file").touch()
    monkeypatch.setenv(name, str(tmp_path / "file"))
    assert "__pycache__" in kernels.cache_folder().relative_to(tr.__path__[0]).parts
