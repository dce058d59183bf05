"""PyTorch on a real GPU: its known faults, its streams and graphs, and arrays of real sizes."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

import transom as tr
from tests import cases
from tests.backends.calls import FIRST, LAST, as_function
from tests.backends.libraries.torch_cuda import LIBRARY

each_engine = pytest.mark.parametrize("engine", ["auto", "native", "kernels"])


def normal(*shape, **options):
    return torch.randn(
        shape, generator=torch.Generator("cuda").manual_seed(0), device="cuda", **options
    )


@each_engine
@pytest.mark.parametrize("count_padding", [False, True])
@pytest.mark.parametrize("shape", [(2, 8, 8, 16), (2, 8, 8, 1), (2, 9, 16)])
def test_the_gradient_of_a_padded_mean_with_channels_last(engine, shape, count_padding):
    layout = "NHWC" if len(shape) == 4 else "NWC"
    gradients = []
    for x in (normal(*shape), normal(*shape).cpu()):
        with tr.engine(engine):
            settings = {"stride": 1, "padding": "same", "count_padding": count_padding}
            y = tr.avg_pool(x.requires_grad_(), 3, layout=layout, **settings)
        gradients.append(torch.autograd.grad(y.square().sum(), x)[0].cpu())
    assert_close(*gradients)


@each_engine
@pytest.mark.parametrize("layout", ["NWC", "NHWC", "NDHWC"])
def test_a_window_of_minus_infinity_has_the_index_of_its_first_element(engine, layout):
    x = torch.full((2, *[4] * (len(layout) - 2), 16), -np.inf)
    with tr.engine(engine):
        found = tr.max_pool(x.cuda(), 2, layout=layout, return_indices=True)[1]
    assert_close(found.cpu(), tr.max_pool(x, 2, layout=layout, return_indices=True)[1])


@pytest.mark.parametrize("op", cases.OPS)
def test_bfloat16_rounds_once(op):
    for case in cases.sample(op, 10, dtype="float16"):
        wide = case.map(lambda a: a.astype("float32") if a.dtype.kind == "f" else a)
        y = case.run(
            tr, lambda a: torch.tensor(a, dtype=torch.bfloat16 if a.dtype == "e" else None).cuda()
        )
        expected = torch.from_numpy(wide.expected[0]).bfloat16()
        assert_close(cases.results(y)[0].cpu(), expected, rtol=2**-8, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("memory", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 2), (13, 1)])
def test_large_maxima_and_their_gradients(window, stride, memory, dtype):
    x = normal(16, 64, 57, 56, dtype=dtype).contiguous(memory_format=memory).requires_grad_()
    plain = x.detach().float().contiguous().requires_grad_()
    y = tr.max_pool(x, window, layout="NCHW", stride=stride, padding=window // 2)
    expected = functional.max_pool2d(plain, window, stride, window // 2)
    assert y.is_contiguous(memory_format=memory)
    assert_close(y, expected.to(dtype), rtol=0, atol=0)
    (y.sum() + expected.sum()).backward()
    assert_close(x.grad, plain.grad.to(dtype), rtol=0, atol=0)


def test_more_than_2_to_the_31_patch_elements():
    x = torch.randint(0, 4, (2**28 + 9,), dtype=torch.float16, device="cuda")
    if torch.cuda.mem_get_info()[0] < 10 * 2**30:
        pytest.skip("needs 10 GB of free memory")
    with tr.engine("kernels"):
        patches = tr.patches(x, 9, layout="W")
        assert torch.equal(patches, x.unfold(0, 9, 1))
        assert torch.equal(tr.fold(patches, 9, layout="W", output_size=len(x))[8:-8], 9 * x[8:-8])


def test_kernels_run_on_the_current_stream_and_in_a_cuda_graph():
    x, graph = normal(8, 16, 40, 40), torch.cuda.CUDAGraph()
    with tr.engine("kernels"):
        tr.max_pool(x, 9, stride=1, **FIRST)
        with torch.cuda.graph(graph):
            y = tr.max_pool(x, 9, stride=1, **FIRST)
    x.neg_()
    graph.replay()
    assert_close(y, functional.max_pool2d(x, 9, 1, 4))


def test_inductor_compiles_one_graph():
    def loss(x):
        patches = tr.patches(tr.avg_pool(x, 3, stride=1, **LAST), 3, **LAST).sin()
        return tr.fold(patches, 3, output_size=12, **LAST).square().sum()

    x = normal(2, 12, 12, 16, requires_grad=True)
    compiled, eager = [
        torch.autograd.grad(f(x), x) for f in (torch.compile(loss, fullgraph=True), loss)
    ]
    assert_close(compiled, eager, rtol=1e-4, atol=1e-4)


def test_autocast_gives_the_dtype_of_the_native_convolution():
    for case in cases.sample("conv", 20):
        with torch.autocast("cuda", torch.bfloat16):
            y = as_function(case)(*map(LIBRARY.asarray, case.arrays))
        assert_close(y.cpu(), torch.from_numpy(case.expected[0]).bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(4, 6, 9, 9), (64, 32, 40, 40)])
def test_the_input_factor_is_that_of_the_unfolded_input(shape):
    x = normal(*shape)
    columns = functional.unfold(x.double(), 3, padding=1).transpose(0, 1).flatten(1)
    factor = tr.curvature.input_factor(x, 3, **FIRST)
    assert_close(factor[0], (columns @ columns.T / columns.shape[1]).float())


def test_an_accelerated_model_moves_to_the_gpu():
    model = torch.nn.Sequential(torch.nn.Conv2d(16, 32, 3), torch.nn.MaxPool2d(2))
    x = normal(4, 16, 64, 64)
    expected = model(x.cpu())
    assert_close(tr.accelerate(model).cuda()(x).cpu(), expected)
