"""What is asked of PyTorch on devices that are absent, as a list of operations on CPU tensors."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import transom as tr
from tests import cases
from tests.backends.calls import FIRST, as_function, check, make, name_of
from tests.backends.libraries.torch import LIBRARY
from tests.backends.libraries.torch_device import off_cpu


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        self.calls.append((func.overloadpacket.__name__, args, result))
        return result


def recorded(platform, function):
    with off_cpu(platform), Recorder() as recorder:
        function()
    return recorder.calls


@pytest.mark.parametrize("shape", [(2, 6, 6, 8), (2, 6, 6, 1), (2, 9, 8)])
@pytest.mark.parametrize(
    ("op", "tracked", "settings"),
    [("avg_pool", True, {}), ("max_pool", True, {}), ("max_pool", False, {"return_indices": True})],
)
def test_cuda_gets_no_channels_last_pooling_that_it_gets_wrong(op, tracked, settings, shape):
    x, layout = torch.randn(shape, requires_grad=tracked), "NHWC" if len(shape) == 4 else "NWC"
    settings = {"layout": layout, "stride": 1, "padding": "same", **settings}
    calls = recorded("cuda", lambda: getattr(tr, op)(x, 3, **settings))
    (given,) = [args[0] for name, args, _ in calls if "pool2d" in name]
    assert given.stride() == torch.empty(given.shape).stride()


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("op", ["conv", "max_pool", "avg_pool"])
def test_a_call_in_pytorchs_order_of_axes_is_just_its_native_operation(op, memory):
    x = torch.randn(2, 4, 7, 7).contiguous(memory_format=memory)
    second = torch.randn(6, 4, 3, 3) if op == "conv" else 3
    calls = recorded("cuda", lambda: getattr(tr, op)(x, second, layout="NCHW", stride=2))
    (y,) = [each[0] if op == "max_pool" else each for name, _, each in calls if op in name]
    assert {name for name, _, _ in calls if op not in name} <= {"permute"}
    assert sum(args[0] is not x for name, args, _ in calls if name == "permute") == 0
    assert y.is_contiguous(memory_format=memory)
    assert_close(y, getattr(functional, f"{op}2d")(x, second, stride=2))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("bias", [None, 2.0, torch.arange(6.0)])
def test_autocast_and_mixed_dtypes_give_on_an_accelerator_what_they_give_on_a_cpu(dtype, bias):
    x, kernel = torch.randint(-2, 3, (2, 4, 7, 7)).to(dtype), torch.ones(6, 4, 3, 3)
    for enabled in (False, True):
        with torch.autocast("cpu", enabled=enabled):
            expected = tr.conv(x, kernel, bias=bias, **FIRST)
            with off_cpu():
                assert_close(tr.conv(x, kernel, bias=bias, **FIRST), expected, rtol=0, atol=0)


@pytest.mark.parametrize("pad_mode", ["constant", "reflect"])
def test_a_call_follows_the_dtype_of_each_autocast(pad_mode):
    x, kernel = torch.ones(1, 4, 5, 5), torch.ones(4, 4, 3, 3)
    for dtype in (torch.float16, torch.bfloat16):
        with off_cpu(), torch.autocast("cpu", dtype):
            assert tr.conv(x, kernel, pad_mode=pad_mode, **FIRST).dtype == dtype


@pytest.mark.parametrize("op", ["conv", "conv_transpose", "conv_kernel_grad"])
def test_an_accelerator_multiplies_no_integer_matrices(op):
    for case in cases.sample(op, 12, dtype="int32"):
        calls = recorded("cuda", lambda case=case: check(LIBRARY, case))
        assert not [name for name, _, _ in calls if name in ("mm", "bmm", "mv", "dot")], case


def test_integer_products_in_many_parts_wrap_around_as_on_a_cpu():
    rng = np.random.default_rng(0)
    x, kernel = [
        torch.tensor(rng.integers(-(2**40), 2**40, s)) for s in ((300, 300), (1, 300, 300))
    ]
    with off_cpu():
        y = tr.conv(x, kernel, layout="WC")
    assert torch.equal(y, x @ kernel[0])


@pytest.mark.parametrize(
    ("case", "native"),
    [
        (make("adaptive_max_pool", (2, 3, 7, 8), (3, 4), layout="NCHW"), False),
        (make("adaptive_avg_pool", (2, 3, 7, 8), (3, 4), layout="NCHW"), False),
        (make("adaptive_avg_pool", (2, 3, 4, 4), 8, layout="NCHW"), False),
        (make("adaptive_max_pool", (2, 3, 4, 4, 4), 2, layout="NCDHW"), False),
        (make("adaptive_avg_pool", (2, 3, 4, 4, 4), 2, layout="NCDHW"), False),
        (make("adaptive_max_pool", (2, 3, 6, 8), (3, 4), layout="NCHW"), True),
    ],
)
def test_mps_gets_only_even_adaptive_bins_on_two_axes(case, native):
    calls = recorded("mps", lambda: check(LIBRARY, case))
    assert any("adaptive" in name for name, _, _ in calls) == native


@pytest.mark.parametrize(
    "case",
    [
        make("lp_pool", (2, 3, 6, 6), 2, p=20, **FIRST),
        make("avg_pool", (2, 3, 6, 6), 2, **FIRST).map(lambda x: x.astype("int32")),
        make("avg_pool", (2, 3, 900), 800, layout="NCW"),
        make("adaptive_avg_pool", (2, 3, 7, 6), 4, layout="NCHW").map(lambda x: x.astype("int64")),
    ],
    ids=name_of,
)
def test_mps_gets_no_float64(case):
    x = torch.from_numpy(case.arrays[0])
    calls = recorded("mps", lambda: as_function(case)(x))
    assert torch.float64 not in [getattr(result, "dtype", None) for _, _, result in calls]
    assert_close(calls[-1][2].sum(), torch.tensor(case.expected[0]).float().sum())


def test_mps_decomposes_factors_on_the_host():
    x = torch.randn(2, 3, 6, 6)
    factor = tr.curvature.input_factor(x, 2, layout="NCHW")
    calls = recorded("mps", lambda: tr.curvature.decompose(factor))
    # Only the host has float64.
    assert [args[0].dtype for name, args, _ in calls if "eigh" in name] == [torch.float64]
