"""`compat.torch` against PyTorch: its own operator database, and a sweep."""

import math
import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_map_only

from tests.cases import results
from tests.libraries import each_library
from tests.porting.real import torch as real
from tests.porting.sweep import OPERATIONS, SCALE, accepted, assert_same, calls
from transom.compat import torch as compat

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def check(name, *args, **kwargs):
    """Compare on NumPy arrays and on tensors; `args` hold tensors."""
    expected = results(getattr(F, name)(*args, **kwargs))
    for convert in (torch.Tensor.numpy, lambda tensor: tensor):
        given, named = tree_map_only(torch.Tensor, convert, (args, kwargs))
        actual = results(getattr(compat, name)(*given, **named))
        assert type(actual[0]) is type(given[0])
        for ours, theirs in zip(actual, expected, strict=True):
            theirs = theirs.numpy()
            # Sums of random floats cancel, so the error follows the largest value.
            scale = max(np.abs(theirs[np.isfinite(theirs)]).max(initial=0) / 100, 1)
            assert np.asarray(ours).dtype == theirs.dtype
            assert_same(np.asarray(ours) / scale, theirs / scale, (name, args[1:], kwargs))


@pytest.mark.parametrize(
    "name", sorted(set(compat.__all__) - {"fold"} - {f"lp_pool{n}d" for n in "123"})
)
def test_the_samples_of_op_db(name):
    from torch.testing._internal.common_methods_invocations import op_db

    entry = next(op for op in op_db if op.name == f"nn.functional.{name}")
    for dtype in entry.supported_dtypes("cpu") & {torch.float32, torch.int64, torch.complex64}:
        # `sample_inputs` gives the same, but walks the whole call stack again for each sample.
        torch.manual_seed(0)
        samples = list(entry.sample_inputs_func(entry, "cpu", dtype, False))
        assert samples
        for sample in random.Random(0).sample(samples, min(len(samples), round(20 * SCALE))):
            check(name, sample.input, *sample.args, **sample.kwargs)


@each_library
@pytest.mark.parametrize("op", OPERATIONS)
def test_sweep(lib, op):
    for call, expected in calls("torch", op, 25):
        function = getattr(compat, real.name(call))
        x, *kernel = map(lib.asarray, call.arrays)
        assert_same(lib.to_numpy(function(x, *kernel, **call.settings)), expected, call)
        assert_same(lib.to_numpy(function(x[1, ...], *kernel, **call.settings)), expected[1], call)


def test_fold_sweep():
    for call, columns in calls("torch", "patches", 15):
        for given in (columns, columns[0]):
            check("fold", torch.tensor(given), call.x.shape[2:], **call.settings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_lp_pool_sweep():
    def attempt(d):
        p = d.choice([1, 2, 3, 1.5, -1, math.inf, -math.inf])
        x = torch.tensor(d.image(2, True)[d.choice([0, ...])])
        x = x.abs() + 1 if d.flag() else x
        args = f"lp_pool{d.rank}d", x, p, d.window if d.rank > 1 else d.window[0]
        kwargs = {"stride": d.choice([None, d.stride]), "ceil_mode": d.flag()}
        getattr(F, args[0])(*args[1:], **kwargs)
        return (args, kwargs) if p > 0 or x.min() > 0 else None

    for args, kwargs in accepted("lp", 40, attempt):
        check(*args, **kwargs)


def test_integer_means_truncate():
    x = torch.arange(-245, 245).reshape(1, 10, 49) * 3
    for settings in ({}, {"divisor_override": 7}, {"ceil_mode": True, "stride": 4}):
        check("avg_pool2d", x, (7, 7), **settings)


@each_library
@pytest.mark.parametrize("divisor", [None, 1, -7])
@pytest.mark.parametrize("counted", [False, True])
def test_means_of_large_integers_are_exact(lib, divisor, counted):
    x = np.random.default_rng(0).integers(-(2**58), 2**58, (2, 2, 6, 5))
    x[0, 0] = 1700000000000000
    settings = 3, 2, 1, True, counted, divisor
    actual = lib.to_numpy(compat.avg_pool2d(lib.asarray(x), *settings))
    expected = F.avg_pool2d(torch.tensor(x), *settings).numpy()
    np.testing.assert_array_equal(actual, expected, strict=True)


@each_library
@pytest.mark.parametrize("p", [2, 20, -1, math.inf, -math.inf])
def test_norms_of_integers_do_not_wrap(lib, p):
    x = np.array([[[200, 200, 0 if p == -math.inf else 1, 255]]], "uint8")
    expected = np.linalg.norm(x.reshape(1, 1, 2, 2).astype(float), p, axis=-1)
    np.testing.assert_allclose(lib.to_numpy(compat.lp_pool1d(lib.asarray(x), p, 2)), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "words"),
    [
        ("conv1d", [(1, 1, 5), (1, 1, 2)], {"padding": -1}, "padding=-1"),
        ("conv1d", [(1, 1, 5), (1, 1, 2)], {"padding": "same", "stride": 2}, "stride=2"),
        ("conv2d", [(5, 5), (1, 1, 2, 2)], {}, "NCHW or CHW"),
        ("conv2d", [(1, 5, 5), (1, 1, 2)], {}, "OIHW"),
        ("conv_transpose1d", [(1, 1, 5), (1, 1, 2)], {"output_padding": 1}, "output_padding=1"),
        ("max_pool1d", [(1, 1, 5)], {"kernel_size": 3, "padding": 2}, "half of kernel_size"),
        ("avg_pool2d", [(1, 5, 5)], {"kernel_size": 2, "divisor_override": 0}, "divisor_override"),
        ("max_unpool1d", [(1, 2), (1, 2)], {"kernel_size": 2, "output_size": [9]}, "3 to 5"),
    ],
)
def test_what_pytorch_refuses_is_refused(name, args, kwargs, words):
    with pytest.raises((RuntimeError, ValueError)):
        getattr(F, name)(*map(torch.ones, args), **kwargs)
    with pytest.raises(ValueError, match=words):
        getattr(compat, name)(*map(np.ones, args), **kwargs)
