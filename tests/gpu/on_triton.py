"""The Triton kernels at sizes that cross programs, on a GPU or in Triton's interpreter."""

import mmap

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import transom as tr
from tests import cases
from tests.backends.calls import FIRST, LAST, as_function, make
from tests.backends.libraries.torch_triton import LIBRARY, on_gpu
from tests.backends.test_contract import spoil
from transom.kernels.triton.executable import Executable

DEVICE = LIBRARY.device
UNFOLDED = {"patch_layout": "N(Chw)(HW)", **FIRST}
CROSS = ((False, True, False), (True, True, True), (False, True, False))
#: Between them: vectors, lanes that lie apart, single elements, several passes and rounds, runs.
CALLS = [
    make("patches", (2, 4, 7, 9), 3, **UNFOLDED),
    make("patches", (2, 7, 9, 8), (2, 3), dilation=2, pad_value=-3.0, **LAST),
    make("patches", (4, 5, 4, 6, 3), 2, layout="NDHWC", padding=1, pad_mode="reflect"),
    make("fold", (2, 36, 63), 3, output_size=(7, 9), **UNFOLDED),
    make(
        "fold",
        (2, 4, 3, 5, 6, 8),
        (5, 6),
        stride=(2, 4),
        dilation=(3, 2),
        output_size=(7, 9),
        **LAST,
    ),
    make("max_pool", (2, 4, 9, 16), (5, 7), stride=1, return_indices=True, **FIRST),
    make("max_pool", (2, 9, 11, 8), 3, stride=2, return_indices=True, **LAST),
    make("max_pool", (1, 6, 7, 6, 4), 5, layout="NDHWC", stride=1, padding=(1, 2, 0)),
    make("avg_pool", (2, 4, 9, 16), (5, 7), stride=1, **FIRST),
    make("avg_pool", (2, 9, 11, 8), (6, 5), stride=(1, 2), count_padding=True, ceil=True, **LAST),
    make("avg_pool", (2, 60, 8), 37, layout="NWC", stride=1, padding="causal"),
    make("reduce", (2, 9, 11, 8), (5, 7), "mean", skip_nan=True, min_count=22, **LAST),
    make("reduce", (2, 4, 9, 16), (7, 5), "min", min_count=20, **FIRST),
    make("reduce", (40, 8), 19, "max", layout="WC", padding="causal", skip_nan=True),
    make("reduce", (2, 9, 8, 4), 3, "sum", pad_mode=("ignore", "wrap"), dtype="float16", **LAST),
    make("reduce", (2, 2, 7, 9), 5, "median", pad_mode="edge", **FIRST),
    make("reduce", (2, 7, 9, 3), CROSS, "quantile", q=0.25, skip_nan=True, min_count=3, **LAST),
    make("max_pool", (2, 41, 8), 11, layout="NWC", stride=2, dilation=2, return_indices=True),
    make("avg_pool", (2, 45, 12), 5, layout="NWC", stride=3, dilation=3, padding=4, ceil=True),
    make("reduce", (330, 8), 300, "mean", layout="WC", padding=((5, -2),), skip_nan=True),
]
each_call = pytest.mark.parametrize("case", CALLS, ids=lambda case: case.op)


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Every test runs under the engine "kernels", and must reach one."""
    seen, launch = [], Executable.launch
    monkeypatch.setattr(Executable, "launch", lambda *args: seen.append(launch(*args)))
    with on_gpu(), tr.engine("kernels"):
        yield seen
    assert seen


def check(case, x):
    case.check(as_function(case)(x), LIBRARY.to_numpy)


@each_call
def test_values(case):
    check(case, LIBRARY.asarray(case.arrays[0]))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("case", CALLS[3:], ids=lambda case: case.op)
def test_nan_and_inf_reach_just_the_outputs_that_read_them(case):
    case = case.using(return_indices=False) if case.op == "max_pool" else case
    case = case.map(spoil)
    check(case, LIBRARY.asarray(case.arrays[0]))


@each_call
def test_strided_and_misaligned_inputs(case):
    x = LIBRARY.asarray(case.arrays[0])
    room = x.new_full([2 * size for size in x.shape[::-1]], np.nan).permute(*range(x.ndim)[::-1])
    check(case, room[(slice(1, None, 2),) * x.ndim].copy_(x))
    check(case, x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x))


def test_a_broadcast_input():
    case = CALLS[8].map(lambda x: np.broadcast_to(x[:1, :, :1], x.shape))
    check(case, LIBRARY.asarray(case.arrays[0][:1, :, :1]).expand(case.arrays[0].shape))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("case", [CALLS[i] for i in (1, 4, 6, 8, 11, 15)], ids=lambda case: case.op)
def test_half_precision_rounds_once(case, dtype):
    # Sums of these are not exact in half precision. The interpreter rounds bfloat16 toward zero.
    case = case.map(lambda x: x * 25)
    y = cases.results(as_function(case)(LIBRARY.asarray(case.arrays[0]).to(dtype)))[0]
    rounding = torch.finfo(dtype).eps / (1 if DEVICE == "cpu" and dtype == torch.bfloat16 else 2)
    assert y.dtype == dtype
    expected = torch.from_numpy(case.expected[0])
    assert_close(y.cpu().float(), expected, rtol=rounding, atol=0, equal_nan=True)


@pytest.mark.parametrize("op", ["max_pool", "avg_pool"])
def test_taps_beyond_31_bits(op):
    far = {"stride": 2**30, "dilation": 2**30, "padding": ((2**31, 5 * 2**30),)}
    x = torch.arange(1.0, 9, device=DEVICE).view(1, 1, 8)
    y = getattr(tr, op)(x, 5, layout="NWC", **far)
    assert_close(y[:, :3], x.expand(1, 3, 8))


def test_a_long_mean_does_not_drift():
    x = torch.full((1200 if DEVICE == "cpu" else 300_000,), 280.1, device=DEVICE)
    assert_close(tr.avg_pool(x, len(x), layout="W"), x[:1], rtol=3e-7, atol=0)


@pytest.mark.parametrize("case", [CALLS[i] for i in (0, 3, 5, 8, 11, 16)], ids=lambda case: case.op)
def test_offsets_beyond_31_bits(case):
    x = LIBRARY.asarray(case.arrays[0]).half()
    count = 2**31 + 64 + x[0].numel()
    if DEVICE == "cpu":  # Only the pages that are touched take memory.
        memory = torch.frombuffer(mmap.mmap(-1, 2 * count), dtype=x.dtype)
    else:
        memory = x.new_empty(count)
    apart = memory.as_strided(x.shape, (2**31 + 64, *x.stride()[1:])).copy_(x)
    check(case.map(lambda x: x.astype("float16")), apart)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_gradients_of_wide_pools_in_half_precision(name, stride):
    x = torch.randn(2, 4, 9, 12, generator=torch.Generator().manual_seed(0)).half()
    wide, x = x.double().requires_grad_(), x.to(DEVICE).requires_grad_()
    counts = {"count_padding": True} if name == "avg_pool" else {}
    y = getattr(tr, name)(x, 7, layout="NCHW", stride=stride, padding=3, **counts)
    y.sum().backward()
    getattr(functional, f"{name}2d")(wide, 7, stride, 3).sum().backward()
    assert_close(x.grad.cpu(), wide.grad.half())


@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("settings", [(3, 2, 1, 1), (7, 1, 3, 1), ((9, 8), (1, 2), 2, (1, 2))])
def test_the_gradient_of_maxima_goes_to_the_element_that_pytorch_picks(settings, memory, launches):
    generator = torch.Generator().manual_seed(0)
    plain = torch.randint(-9, 9, (2, 8, 13, 20), generator=generator).float()  # Many are equal.
    plain[0, :, 3::5, 2::7], plain[1, :, :10, :17] = np.nan, -np.inf
    x = plain.to(DEVICE).contiguous(memory_format=memory).clone().requires_grad_()
    named = dict(zip(("window", "stride", "padding", "dilation"), settings))
    y = tr.max_pool(x, layout="NCHW", **named)
    cotangent = torch.randint(1, 99, y.shape, generator=generator).float()
    y.backward(cotangent.to(DEVICE))
    functional.max_pool2d(plain.requires_grad_(), *settings).backward(cotangent)
    assert len(launches) == 2
    assert_close(x.grad.cpu(), plain.grad, rtol=0, atol=0)


def test_batched_gradients_of_maxima_in_half_precision():
    x = torch.randperm(392).view(2, 4, 7, 7).to(DEVICE, torch.float16).requires_grad_()
    cotangents = torch.arange(96).view(3, 2, 4, 2, 2).to(x)
    ours, theirs = [
        torch.autograd.grad(y, x, cotangents, is_grads_batched=True)
        for y in (tr.max_pool(x, 3, layout="NCHW"), functional.max_pool2d(x, 3))
    ]
    assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["sum", "mean", "min", "max", "median"])
def test_gradients_of_reductions_with_gaps(reduction):
    x = torch.randn(9, 12, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    x[::4, ::3] = np.nan
    gradients = []
    for engine, own in (("native", x.clone()), ("kernels", x.to(DEVICE))):
        with tr.engine(engine):
            y = tr.reduce(own.requires_grad_(), (3, 5), reduction, layout="HW", skip_nan=True)
            gradients.append(torch.autograd.grad(y.square().sum(), own)[0].cpu())
    assert_close(*gradients)


def round_trip(x):
    patches = tr.patches(tr.avg_pool(x, 3, layout="CW", stride=2), 2, layout="CW").sin()
    return tr.max_pool(tr.fold(patches, 2, layout="CW", output_size=4), 2, layout="CW", stride=1)


def test_both_modes_of_autograd_to_second_order():
    torch.manual_seed(0)
    x = torch.randn(2, 9, dtype=torch.float64, device=DEVICE, requires_grad=True)
    assert torch.autograd.gradcheck(round_trip, x, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(round_trip, x, fast_mode=True, nondet_tol=1e-12)


def test_vmap_of_a_gradient():
    xs = torch.randn(3, 2, 9, device=DEVICE)
    gradient = torch.func.grad(lambda x: round_trip(x).sum())
    with tr.engine("native"):
        expected = torch.stack([gradient(x) for x in xs])
    assert_close(torch.func.vmap(gradient)(xs), expected)


@pytest.mark.parametrize("tracked", [False, True])
def test_a_result_has_the_format_of_its_input_and_can_be_changed_in_place(tracked):
    x = torch.randn(2, 8, 6, 6, device=DEVICE).contiguous(memory_format=torch.channels_last)
    y = tr.max_pool(x.requires_grad_(tracked), 3, stride=1, **FIRST)
    y += 1
    assert y.is_contiguous(memory_format=torch.channels_last)
    assert_close(y, functional.max_pool2d(x, 3, 1, 1) + 1)


def test_a_prepared_step_writes_to_out():
    x = torch.randn(2, 8, 6, 6, device=DEVICE)
    out = torch.empty_like(x)
    assert tr.prepare(tr.avg_pool, 5, stride=1, **FIRST)(x, out=out) is out
    assert_close(out, functional.avg_pool2d(x, 5, 1, 2, count_include_pad=False))


def test_a_dispatch_mode_sees_native_operations_that_still_sum_in_single_precision(launches):
    patches = torch.ones(9, 9, dtype=torch.float16, device=DEVICE)
    patches[0] = 2048  # A half that has reached this cannot take in a 1.
    with FlopCounterMode(display=False):
        watched = tr.fold(patches, 9, layout="W", output_size=17)
    assert not launches
    assert_close(watched, tr.fold(patches, 9, layout="W", output_size=17), rtol=0, atol=0)
    assert watched[8] == 2056


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("shape", "window", "settings"),
    [
        ((5, 8, 15, 16), (3, 3), {"padding": 1}),
        ((3, 6, 9, 8), (2, 3), {"stride": (2, 1), "dilation": 2, "groups": 2, "bias": True}),
        ((2, 32, 4, 5), (3, 3), {"padding": 1, "pad_mode": "reflect"}),
        ((1, 3, 9000), (5,), {}),
        ((2, 4, 4, 5, 4), (2, 2, 2), {"kernel_layout": "DHWIO"}),
    ],
)
def test_the_input_factor(shape, window, settings, dtype):
    x = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    settings = {"layout": "NC" + "DHW"[-len(window) :], **settings}
    expected = tr.curvature.input_factor(x.double().numpy(), window, **settings)
    factor = tr.curvature.input_factor(x.to(DEVICE), window, **settings)
    assert torch.equal(factor, factor.mT)
    assert_close(factor.cpu(), torch.from_numpy(expected).float(), rtol=1e-5, atol=0)
