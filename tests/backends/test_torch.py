"""Eager PyTorch: autograd, `torch.func`, autocast, devices and memory."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import transom as tr
from tests import cases
from tests.backends.calls import FIRST, TUNED, as_function, make, name_of
from tests.backends.libraries.torch import LIBRARY
from tests.backends.test_gradients import differentiable, generated

each_op = pytest.mark.parametrize("op", cases.OPS)


def smooth_calls(op, count):
    for seed in range(count):
        function, arrays = differentiable(generated(op, seed)[0])
        yield function, [torch.tensor(array, dtype=torch.float64) for array in arrays]


def finite(function):
    return lambda *tensors: function(*tensors).nan_to_num(neginf=-1e9)


@each_op
def test_both_modes_of_autograd_to_second_order(op):
    for function, tensors in smooth_calls(op, 5):
        tensors = [tensor.requires_grad_() for tensor in tensors]
        options = {"fast_mode": True, "check_batched_grad": True}
        bounded = finite(function)
        assert torch.autograd.gradcheck(bounded, tensors, check_forward_ad=True, **options)
        assert torch.autograd.gradgradcheck(
            lambda *xs, f=bounded: f(*xs).sin(), tensors, check_fwd_over_rev=True, **options
        )


@pytest.mark.filterwarnings("error:There is a performance drop")
@each_op
def test_func_transforms(op):
    for function, (x, *others) in smooth_calls(op, 8):

        def loss(x, function=function, others=others):
            return finite(function)(x, *others).sin().sum()

        batch = torch.stack([x, x.flip(0), -x]).requires_grad_()
        losses = torch.stack([loss(one) for one in batch])
        (expected,) = torch.autograd.grad(losses.sum(), batch)
        assert_close(torch.func.vmap(loss)(batch), losses)
        assert_close(torch.func.vmap(torch.func.grad(loss))(batch), expected)
        assert_close(torch.func.jvp(loss, (x,), (x,))[1], (expected[0] * x).sum())


def test_vmap_over_the_kernel_alone():
    x, kernels = torch.randn(2, 3, 5, 5), torch.randn(4, 2, 3, 3, 3)
    mapped = torch.func.vmap(lambda kernel: tr.conv(x, kernel, **FIRST))(kernels)
    assert_close(mapped, torch.stack([functional.conv2d(x, k, padding=1) for k in kernels]))


def test_reverse_over_reverse_of_channels_last_maxima():
    def loss(x):
        return tr.max_pool(x, 2, layout="NHWC").square().sum()

    x = torch.arange(8.0).reshape(1, 2, 2, 2)
    hessian = torch.func.jacrev(torch.func.jacrev(loss))(x).reshape(8, 8)
    assert_close(hessian, torch.diag(torch.tensor([0.0] * 6 + [2.0] * 2)))


def test_forward_over_forward():
    def loss(x):
        return (tr.fold(tr.patches(x, 3, layout="W") ** 2, 3, layout="W", output_size=5)).sum()

    hessian = torch.func.jacfwd(torch.func.jacfwd(loss))(torch.randn(5))
    assert_close(hessian, torch.diag(torch.tensor([2.0, 4, 6, 4, 2])))


@each_op
def test_meta_tensors_stay_on_their_device(op):
    for case in cases.sample(op, 10):
        x, *others = case.arrays
        results = as_function(case)(torch.tensor(x, device="meta"), *others)
        for got, want in zip(cases.results(results), case.expected):
            assert got.is_meta
            assert (got.shape, got.dtype) == (want.shape, torch.from_numpy(want).dtype), case


@each_op
def test_the_default_device_plays_no_part(op):
    for case in cases.sample(op, 15):
        x, *others = case.arrays
        x = LIBRARY.asarray(x)
        with torch.device("meta"):
            result = as_function(case)(x, *others)
        case.check(result, LIBRARY.to_numpy)


def test_autocast_gives_the_dtype_of_the_native_convolution():
    sample = [*cases.sample("conv", 30), *cases.sample("conv_transpose", 30)]
    for case in sample:
        tensors = [LIBRARY.asarray(array).requires_grad_() for array in case.arrays]
        with torch.autocast("cpu", torch.bfloat16):
            y = as_function(case)(*tensors)
        # Sums of small integers are exact in float32, so there is one rounding, at the end.
        assert_close(y, torch.from_numpy(case.expected[0]).bfloat16(), rtol=0, atol=0)
        assert torch.autograd.grad(y.sum(), tensors[1])[0].dtype == torch.float32


def test_autocast_leaves_other_calls_alone():
    x = torch.randn(1, 2, 4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert tr.avg_pool(x, 2, **FIRST).dtype == tr.patches(x, 2, **FIRST).dtype == torch.float32
        assert tr.conv(x.double(), x.double(), **FIRST).dtype == torch.float64


@each_op
def test_bfloat16_rounds_once(op):
    for case in cases.sample(op, 15, dtype="float16"):
        wide = case.map(lambda a: a.astype("float32") if a.dtype.kind == "f" else a)
        y = case.run(
            tr, lambda a: torch.tensor(a, dtype=torch.bfloat16 if a.dtype == "e" else None)
        )
        expected = torch.from_numpy(wide.expected[0]).bfloat16()
        assert_close(cases.results(y)[0], expected, rtol=2**-8, atol=0, equal_nan=True)


def storage(tensor):
    return tensor.untyped_storage().data_ptr()


@pytest.mark.parametrize("requires_grad", [False, True])
@each_op
def test_results_are_contiguous_and_the_callers_to_write_to(op, requires_grad):
    for case in [*cases.sample(op, 50), *[case for case in TUNED if case.op == op]]:
        tensors = [LIBRARY.asarray(array) for array in case.arrays]
        tensors[0].requires_grad_(requires_grad)
        for result in cases.results(as_function(case)(*tensors)):
            assert result.is_contiguous(), case
            assert storage(result) not in map(storage, tensors), case
            result.add_(1)
        for tensor, array in zip(tensors, case.arrays):
            np.testing.assert_array_equal(tensor.detach(), array)


@pytest.mark.parametrize(
    "case",
    [
        make("conv", (2, 3, 6, 7), [4, 3, 2, 2], **FIRST),
        make("conv_transpose", (2, 3, 6, 7), [3, 4, 3, 3], stride=2, **FIRST),
        *[case for case in TUNED if "pool" in case.op and case.kwargs["layout"] == "NCHW"],
    ],
    ids=name_of,
)
def test_channels_last_memory_is_kept(case):
    x, *others = case.arrays
    results = as_function(case)(torch.tensor(x).to(memory_format=torch.channels_last), *others)
    case.check(results, LIBRARY.to_numpy)
    assert all(y.is_contiguous(memory_format=torch.channels_last) for y in cases.results(results))


@each_op
def test_strided_inputs_in_inference_mode(op):
    def strided(array):
        tensor = LIBRARY.asarray(array.T)
        return torch.stack([tensor, tensor], -1)[..., 1].permute(*range(array.ndim)[::-1])

    with torch.inference_mode():
        for case in cases.sample(op, 25):
            case.check(case.run(tr, strided), LIBRARY.to_numpy)


def test_refusals():
    x = torch.ones(4)
    with pytest.raises(TypeError, match="kernel belongs to JAX, but x belongs to PyTorch"):
        tr.conv(x, jnp.ones(2), layout="W")
    with pytest.raises(TypeError, match="x is a sparse"):
        tr.max_pool(x.to_sparse(), 2, layout="W")
    with pytest.raises(TypeError, match="uint64, which PyTorch cannot compare"):
        tr.max_pool(x.to(torch.uint64), 2, layout="W")
    with pytest.raises(ValueError, match="indices holds 9"):
        tr.max_unpool(x, torch.tensor([0, 1, 2, 9]), layout="W", output_size=8)
    with pytest.raises(ValueError, match="algorithm='native' cannot serve this conv"):
        tr.conv(x.long(), x.long(), layout="W", algorithm="native")
