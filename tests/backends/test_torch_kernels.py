"""What PyTorch promises still holds on the kernels, against PyTorch's own operations."""

import io
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial

import dask.array as da
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.testing import assert_close

import transom as tr
from transom.backends.torch import team
from transom.kernels.cpu.runtime.launch import Executable

FIRST = {"layout": "NCHW"}
#: Each takes an image of 4 channels and a kernel of (6, 2, 3, 3).
FUNCTIONS = {
    "conv": lambda x, k: tr.conv(
        x, k, groups=2, stride=(2, 1), padding=1, bias=k[:, 0, 0, 0], **FIRST
    ),
    "reflected": lambda x, k: tr.conv(x, k, groups=2, padding=1, pad_mode="reflect", **FIRST),
    "conv_transpose": lambda x, k: tr.conv_transpose(x, k[:4], stride=2, padding=1, **FIRST),
    "conv_kernel_grad": lambda x, k: tr.conv_kernel_grad(x, x * k.sum(), 3, padding=1, **FIRST),
    "patches": lambda x, k: tr.patches(x * k.sum(), 2, padding=1, pad_value=3, **FIRST),
    "fold": lambda x, k: tr.fold(
        x * k.sum(), x.shape[3], layout="NCW", output_size=x.shape[2] + x.shape[3] - 1
    ),
    "max_pool": lambda x, k: tr.max_pool(x * k.sum(), 3, stride=2, padding=1, **FIRST),
    "avg_pool": lambda x, k: tr.avg_pool(x * k.sum(), 3, stride=2, padding=1, ceil=True, **FIRST),
    "lp_pool": lambda x, k: tr.lp_pool(x * k.sum(), 2, stride=1, **FIRST),
    "adaptive_avg_pool": lambda x, k: tr.adaptive_avg_pool(x * k.sum(), (3, 7), **FIRST),
    "adaptive_max_pool": lambda x, k: tr.adaptive_max_pool(x * k.sum(), (3, 2), **FIRST),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def tensors(*image, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    shapes = image or (2, 4, 5, 4), (6, 2, 3, 3)
    return [torch.randn(s, generator=generator, dtype=dtype).requires_grad_() for s in shapes]


@contextmanager
def launches(engine="kernels"):
    """Runs under an engine, and lists the kernels that are launched meanwhile."""
    seen = []

    def watch(frame, event, _):
        if event == "call" and frame.f_code is Executable.launch.__code__:
            seen.append(frame.f_locals["self"])

    sys.setprofile(watch)
    try:
        with tr.engine(engine):
            yield seen
    finally:
        sys.setprofile(None)


def both(compute):
    """Check that the kernels run, and give what the native operations do."""
    with launches("native") as none:
        expected = compute()
    with launches() as seen:
        found = compute()
    assert seen and not none
    assert_close(found, expected)
    return found, expected


@contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@each_function
def test_both_modes_to_second_order(function):
    options = {"fast_mode": True, "check_batched_grad": True}
    with tr.engine("kernels"):
        assert gradcheck(function, tensors(), check_forward_ad=True, **options)
        assert gradgradcheck(function, tensors(), check_fwd_over_rev=True, **options)


@each_function
@pytest.mark.parametrize("kind", [torch.contiguous_format, torch.channels_last], ids=str)
def test_sizes_that_cross_tiles_and_threads_keep_their_memory_format(function, kind):
    def compute():
        x, kernel = tensors(3, 4, 150, 131)
        y = function(x.contiguous(memory_format=kind), kernel)
        with torch.no_grad():
            untracked = function(x.contiguous(memory_format=kind), kernel)
        return y, untracked, *torch.autograd.grad(y.square().mean(), (x, kernel))

    with threads(3):
        found, expected = both(compute)
    assert [y.stride() for y in found[:2]] == [y.stride() for y in expected[:2]]


@each_function
def test_the_transforms_of_torch_func(function):
    x, kernel = [each.detach() for each in tensors()]

    def loss(x, kernel):
        return function(x, kernel).sin().sum()

    def compute():
        kernels = torch.stack([kernel, -kernel, kernel.flip(0)], 2)
        return (
            torch.func.vmap(torch.func.grad(loss, (0, 1)), (0, None))(x[:, None], kernel),
            torch.func.vmap(function, (None, 2))(x, kernels),
            torch.func.vmap(function, (1, 2))(torch.stack([x, x * 2, -x], 1), kernels),
            torch.func.jvp(function, (x, kernel), (x.cos(), kernel.cos())),
            torch.func.hessian(lambda scale: loss(x * scale[0], kernel * scale[1]))(x[0, 0, 0, :2]),
            torch.func.functionalize(function)(x, kernel),
        )

    both(compute)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_compiled_training_step_holds_the_operator(dynamic):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def network(x, kernel):
        y = FUNCTIONS["max_pool"](FUNCTIONS["conv"](x, kernel), kernel)
        return FUNCTIONS["conv_transpose"](tr.avg_pool(y[:, :4], 2, stride=1, **FIRST), kernel)

    compiled = torch.compile(network, fullgraph=True, dynamic=dynamic, backend=backend)
    for shape in [(5, 4, 12, 14), (7, 4, 16, 18)][: 1 + dynamic]:
        arrays, results = tensors(*shape), []
        for function, engine in ((network, "native"), (compiled, "kernels")):
            with tr.engine(engine):
                y = function(*arrays)
            results.append((y, torch.autograd.grad(y.square().sum(), arrays)))
        assert_close(*results)
    assert len(graphs) == 1 and graphs[0].count("transom.kernel(") == 4


def test_the_operator_passes_pytorch_s_own_checks():
    graphs, (x, kernel) = [], tensors()
    with tr.engine("kernels"):
        backend = lambda graph, _: graphs.append(graph) or graph  # noqa: E731
        torch.compile(partial(tr.conv, groups=2, **FIRST), backend=backend)(x, kernel)
    (node,) = [node for node in graphs[0].graph.nodes if "transom" in str(node.target)]
    torch.library.opcheck(torch.ops.transom.kernel, (x, kernel, None, *node.args[3:]))


def test_what_is_exported_or_traced_holds_only_pytorch_s_operations():
    class Network(torch.nn.Module):
        def forward(self, x, kernel):
            return FUNCTIONS["max_pool"](FUNCTIONS["conv"](x, kernel), kernel)

    arrays, other = [[x.detach() * scale for x in tensors()] for scale in (1, -2)]
    with launches() as seen:
        exported = [torch.export.export(Network(), tuple(arrays), strict=s) for s in (False, True)]
        traced = torch.jit.trace(Network(), arrays, check_trace=False)
        graphs = [*[each.module() for each in exported], traced, make_fx(Network())(*arrays)]
    assert not seen
    torch.jit.save(traced, io.BytesIO())
    for graph in graphs:
        assert "transom" not in graph.code
        assert_close(graph(*other), Network()(*other))


def test_a_result_can_be_changed_in_place():
    def compute():
        x, kernel = tensors()
        y = FUNCTIONS["conv"](x, kernel)
        y += y.detach().flip(0)
        return y, torch.autograd.grad(y.relu_().sum(), (x, kernel))

    both(compute)


def test_an_input_that_is_changed_before_the_backward_pass_is_noticed():
    x, kernel = tensors()
    with tr.engine("kernels"):
        y = FUNCTIONS["conv"](changed := x * 1, kernel)
        step = tr.prepare(tr.max_pool, 1, **FIRST)
        step(x.detach(), out=changed.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_autocast_and_half_precision():
    x, kernel = tensors(dtype=torch.float32)

    def compute():
        with torch.autocast("cpu", torch.bfloat16):
            cast = [FUNCTIONS[name](x, kernel) for name in ("conv", "conv_transpose", "max_pool")]
        return *cast, FUNCTIONS["conv"](x.half(), kernel)

    found, _ = both(compute)
    assert [y.dtype for y in found] == [torch.bfloat16] * 2 + [torch.float32, torch.float16]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.bfloat16], ids=str)
def test_filters_and_pools_take_narrow_dtypes(dtype):
    x = (30 * tensors(2, 3, 40, 70)[0].detach().abs()).to(dtype)
    both(lambda: tr.reduce(x, 3, "median", padding=1, pad_mode="edge", dtype=dtype, **FIRST))
    both(lambda: tr.reduce(x, 7, "min", padding=3, **FIRST))
    both(lambda: tr.max_pool(x, 3, stride=2, return_indices=True, **FIRST))
    both(lambda: tr.avg_pool(x, 2, **FIRST))


def test_a_subclass_stays_one_and_so_does_the_result_of_its_kernel():
    class Tagged(torch.Tensor):
        pass

    def compute():
        x, kernel = tensors()
        y = FUNCTIONS["conv"](x.as_subclass(Tagged), kernel)
        assert type(y) is type(FUNCTIONS["conv"](x, kernel.as_subclass(Tagged))) is Tagged
        return y, torch.autograd.grad(y.square().sum(), (x, kernel))

    both(compute)


def test_tensors_whose_memory_is_not_their_values():
    x, kernel = [each.detach() for each in tensors()]
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    with tr.engine("kernels"):
        assert_close(tr.conv(negated, kernel, groups=2, **FIRST), F.conv2d(-x, kernel, groups=2))
        pair = torch.complex(x, x).conj()
        assert_close(tr.patches(pair, 1, **FIRST)[..., 0, 0], pair)


def test_a_step_packs_its_weights_for_tensors_too():
    x, kernel = [each.detach() for each in tensors(2, 4, 30, 30)]
    step = tr.prepare(tr.conv, kernel, groups=2, activation="silu", **FIRST)
    for image in (x, x.contiguous(memory_format=torch.channels_last)):
        expected = F.conv2d(image, kernel, groups=2)
        out = expected.clone()
        with launches() as seen:
            y = step(image, residual=expected)
            assert step(image, residual=out, out=out) is out
        assert seen[-1].packing is not None and y.stride() == expected.stride()
        assert_close((y, out), (F.silu(2 * expected),) * 2)


def test_direct_keeps_winograd_out_of_both_passes():
    x, kernel = [torch.randint(-4, 5, s).float() for s in [(2, 64, 40, 40), (64, 64, 3, 3)]]
    for algorithm, exact in (("auto", False), ("direct", True), ("winograd", False)):
        with launches("auto") as seen:
            y = tr.conv(x.requires_grad_(), kernel, algorithm=algorithm, **FIRST)
            (grad,) = torch.autograd.grad(y, x, y.detach().round() % 3)
        assert len(seen) == 2 and [bool((t % 1 == 0).all()) for t in (y, grad)] == [exact] * 2


def test_the_kernels_run_on_pytorch_s_threads_and_within_its_setting():
    code = """
import os, sys, torch, transom as tr
x, kernel = torch.ones(4, 64, 40, 40), torch.ones(64, 64, 3, 3)
tr.conv(x[:1, :2, :4, :4], kernel[:2, :2], layout="NCHW")
print("llvmlite" in sys.modules and "transom.kernels.cpu.compiler.units" in sys.modules)
for count in (1, 3):
    torch.set_num_threads(count)
    (x @ x).sum()
    before = len(os.listdir("/proc/self/task"))
    tr.conv(x, kernel, layout="NCHW")
    print(len(os.listdir("/proc/self/task")) - before)
"""
    if sys.platform != "linux":
        pytest.skip("counts threads in /proc")
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "0", "0"], done.stderr


def test_results_do_not_depend_on_the_threads_or_their_callers():
    x, kernel = torch.randn(4, 32, 50, 50), torch.randn(32, 32, 3, 3)
    results = []

    def compute():
        with tr.engine("kernels"):
            results.append(tr.conv(x, kernel, **FIRST))

    for count in (1, 2, 5):
        with threads(count):
            callers = [threading.Thread(target=compute) for _ in range(3)]
            for step in (threading.Thread.start, threading.Thread.join):
                list(map(step, callers))
    assert len(results) == 9 and all(torch.equal(y, results[0]) for y in results)


def test_without_pytorch_s_openmp_the_choice_is_native_and_the_kernels_are_right(monkeypatch):
    from transom.spec.cache import recall

    monkeypatch.setattr(team, "OPENMP", ())
    recall.cache_clear()
    x, kernel = torch.randn(4, 64, 40, 40), torch.randn(64, 64, 3, 3) / 24
    with threads(2):
        with launches("auto") as seen:
            expected = tr.conv(x, kernel, **FIRST)
        with tr.engine("kernels"):
            assert_close(tr.conv(x, kernel, **FIRST), expected, rtol=0, atol=1e-4)
    recall.cache_clear()
    assert not seen


class Blurred(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, i):
        with tr.engine("kernels"):
            return tr.avg_pool(torch.full((8, 300, 300), float(i)), 3, layout="CHW")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_workers_of_a_data_loader():
    with threads(2):
        expected = torch.stack([Blurred()[i] for i in range(4)])
        loader = torch.utils.data.DataLoader(Blurred(), 2, num_workers=2, timeout=120)
        assert torch.equal(torch.cat(list(loader)), expected)


@each_function
@pytest.mark.parametrize("order", [(0, 1, 3, 2), (0, 3, 2, 1), (2, 1, 3, 0), (0, 2, 1, 3)], ids=str)
def test_gradients_by_a_tensor_whose_axes_lie_in_any_order(function, order):
    x, kernel = tensors()
    x = x.detach().permute(order).contiguous().movedim((0, 1, 2, 3), order).requires_grad_()
    both(lambda: torch.autograd.grad(function(x, kernel).sin().sum(), (x, kernel)))


def test_a_step_made_of_trained_weights_takes_other_libraries_arrays():
    x, kernel = tensors()
    step, expected = tr.prepare(tr.conv, kernel, groups=2, **FIRST), F.conv2d(x, kernel, groups=2)
    array = x.detach().numpy()
    for y in (step(array), step(da.from_array(array, chunks=1)).compute()):
        assert_close(torch.from_numpy(y), expected.detach())
