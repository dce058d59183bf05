"""PyTorch's graphs: `torch.compile`, `torch.export` and their size."""

from functools import partial

import pytest
import torch
from torch._dynamo.testing import CompileCounter
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import transom as tr
from tests import cases
from tests.backends.calls import as_function
from tests.backends.libraries.torch import LIBRARY
from tests.backends.models import MODELS, SHAPES, SLIDERS, check_model

EXPORTED = ["fold", "conv", "conv_transpose", "avg_pool", "adaptive_avg_pool"]


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch.compiler.reset()


class Model(torch.nn.Module):
    def __init__(self, name):
        super().__init__()
        self.function = MODELS[name]

    def forward(self, x):
        return self.function(tr, x)


def on_numpy(function):
    return lambda x: function(torch.from_numpy(x)).numpy()


@pytest.mark.parametrize("op", cases.OPS)
def test_compile_captures_the_whole_call(op):
    for case in cases.sample(op, 1, ranks=(2,)):
        tensors = case.map(LIBRARY.asarray)
        compiled = torch.compile(getattr(tr, op), fullgraph=True, backend="eager", dynamic=False)
        case.check(compiled(*tensors.args, **tensors.kwargs), LIBRARY.to_numpy)


# Symbolic sizes make tracing slow, so the models that export does below are left out here.
@pytest.mark.parametrize("name", [name for name in MODELS if name not in EXPORTED])
def test_one_dynamic_graph_serves_every_size(name):
    counter = CompileCounter()
    compiled = torch.compile(Model(name), fullgraph=True, dynamic=True, backend=counter)
    check_model(name, on_numpy(compiled))
    assert counter.frame_count == 1


@pytest.mark.parametrize("name", EXPORTED)
def test_export_with_dynamic_sizes(name):
    sizes = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    program = torch.export.export(Model(name), (torch.zeros(SHAPES[0]),), dynamic_shapes=[sizes])
    check_model(name, on_numpy(program.module()))


def test_exported_adaptive_means_serve_as_many_bins_as_elements_or_more():
    class Means(torch.nn.Module):
        def forward(self, x):
            return tr.adaptive_avg_pool(x, 7, layout="NCW")

    example, sizes = (torch.zeros(2, 3, 20),), {2: Dim("width", min=2)}
    program = torch.export.export(Means(), example, dynamic_shapes=[sizes]).module()
    for width in (3, 7, 9):
        x = torch.arange(6.0 * width).reshape(2, 3, width)
        assert_close(program(x), torch.nn.functional.adaptive_avg_pool1d(x, 7))


@pytest.mark.parametrize("name", ["fold", "conv_transpose", "own kernels", "max_unpool"])
def test_export_with_any_batch(name):
    example = (torch.zeros(SHAPES[0]),)
    program = torch.export.export(Model(name), example, dynamic_shapes=[{0: Dim("batch")}])
    check_model(name, on_numpy(program.module()), [(1, *SHAPES[0][1:]), (6, *SHAPES[0][1:])])


def test_compiled_training_step():
    def loss(x, kernel, stride):
        y = tr.conv(x, kernel, layout="NCHW", stride=stride, padding="same")
        y = tr.max_pool(y, 3, layout="NCHW", stride=1, padding="same")
        return tr.patches(y, 2, layout="NCHW").sin().sum()

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for size in (9, 12):
        arrays = [torch.randn(shape).requires_grad_() for shape in [(2, 3, size, 8), (4, 3, 3, 3)]]
        gradients = [torch.autograd.grad(f(*arrays, 2), arrays) for f in (compiled, loss)]
        assert_close(*gradients)


def test_compile_under_autocast():
    x, kernel = torch.randn(2, 3, 6, 6), torch.randn(4, 3, 3, 3)
    compiled = torch.compile(tr.conv, fullgraph=True, backend="eager")
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(x, kernel, layout="NCHW"), torch.conv2d(x, kernel))


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_at_the_traced_sizes():
    for op in cases.OPS:
        case = cases.generate(op, 0)
        tensors = tuple(map(LIBRARY.asarray, case.arrays))
        traced = torch.jit.trace(as_function(case), tuple(map(torch.zeros_like, tensors)))
        case.check(traced(*tensors), LIBRARY.to_numpy)


@pytest.mark.parametrize("name", SLIDERS)
def test_the_graph_of_a_gradient_stays_small(name):
    def nodes(shape, window):
        gradient = torch.func.grad(lambda x: partial(SLIDERS[name], size=window)(x).sum())
        return len(make_fx(gradient, tracing_mode="fake")(torch.empty(shape)).graph.nodes)

    small = nodes((2, 64, 64, 3), 5)
    assert nodes((4, 1024, 1024, 3), 5) == small
    assert nodes((2, 64, 64, 3), 31) < 3 * small
