"""PyTorch as a second oracle, for Transom and for the reference alike."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import transom as tr
from tests import reference

LAYOUTS = {1: "NCW", 2: "NCHW", 3: "NCDHW"}
TORCH_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "replicate",
    "wrap": "circular",
}

pytestmark = pytest.mark.parametrize("module", [tr, reference], ids=["transom", "reference"])
ranks = pytest.mark.parametrize("rank", LAYOUTS)


class Draw:
    """Random float64 data and settings that PyTorch accepts."""

    def __init__(self, rank, seed):
        self.rank, self.rng = rank, np.random.default_rng([rank, seed])
        self.window, self.stride = self.ints(1, 4 if rank < 3 else 2), self.ints(1, 3)
        self.dilation = self.ints(1, 2)
        self.extent = (np.array(self.window) - 1) * self.dilation + 1
        self.sizes = (self.extent + self.ints(0, 4 if rank < 3 else 2)).tolist()
        self.padding = self.ints(0, np.array(self.window) // 2)
        self.groups = int(self.rng.integers(1, 4))
        self.x = self.normal(2, 2 * self.groups, *self.sizes)
        self.settings = {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}
        self.layout = LAYOUTS[rank]

    def ints(self, low, high):
        return self.rng.integers(low, np.add(high, 1), self.rank).tolist()

    def normal(self, *shape):
        return self.rng.standard_normal(shape)

    def torch(self, name, *args, **kwargs):
        """Call PyTorch's function of this rank, such as `conv2d` for "conv"."""
        args = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in args]
        return getattr(F, f"{name}{self.rank}d")(*args, **kwargs)


def draws(rank):
    return (Draw(rank, seed) for seed in range(8))


def assert_matches(actual, tensor):
    np.testing.assert_allclose(actual, tensor.detach().numpy(), 1e-11, 1e-11, strict=True)


def test_patches_and_fold(module):
    for d in draws(2):
        ours = d.settings | {"layout": "NCHW", "patch_layout": "N(Chw)(HW)"}
        unfolded = F.unfold(torch.from_numpy(d.x), d.window, **d.settings)
        assert_matches(module.patches(d.x, d.window, **ours), unfolded)
        y = d.normal(*unfolded.shape)
        folded = F.fold(torch.from_numpy(y), d.sizes, d.window, **d.settings)
        assert_matches(module.fold(y, d.window, output_size=d.sizes, **ours), folded)


@ranks
@pytest.mark.parametrize("pad_mode", TORCH_MODES)
def test_conv_and_its_kernel_gradient(module, rank, pad_mode):
    for d in draws(rank):
        pads = list(zip(d.ints(0, np.array(d.sizes) - 1), d.ints(0, 1 * (np.array(d.sizes) > 1))))
        kernel, bias = d.normal(3 * d.groups, 2, *d.window), d.normal(3 * d.groups)
        widths = [width for pair in pads[::-1] for width in pair]
        padded = F.pad(torch.from_numpy(d.x), widths, TORCH_MODES[pad_mode])
        weight = torch.tensor(kernel, requires_grad=True)
        y = d.torch("conv", padded, weight, bias, d.stride, 0, d.dilation, d.groups)
        grad = d.normal(*y.shape)
        y.backward(torch.from_numpy(grad))

        ours = d.settings | {"padding": pads, "pad_mode": pad_mode, "groups": d.groups}
        assert_matches(module.conv(d.x, kernel, layout=d.layout, bias=bias, **ours), y)
        kernel_grad = module.conv_kernel_grad(d.x, grad, d.window, layout=d.layout, **ours)
        assert_matches(kernel_grad, weight.grad)


@ranks
def test_conv_transpose(module, rank):
    for d in draws(rank):
        kernel, bias = d.normal(2 * d.groups, 3, *d.window), d.normal(3 * d.groups)
        extra = d.ints(0, np.array(d.stride) - 1)
        theirs = d.settings | {"groups": d.groups}
        y = d.torch("conv_transpose", d.x, kernel, bias, output_padding=extra, **theirs)
        ours = theirs | {"layout": d.layout, "bias": bias}
        assert_matches(module.conv_transpose(d.x, kernel, output_size=y.shape[2:], **ours), y)
        ours["padding"] = [(pad, pad - more) for pad, more in zip(d.padding, extra)]
        assert_matches(module.conv_transpose(d.x, kernel, **ours), y)


@ranks
@pytest.mark.parametrize("ceil", [False, True])
def test_max_pool_and_unpool(module, rank, ceil):
    for d in draws(rank):
        x = d.x.round()  # For ties.
        y, indices = d.torch(
            "max_pool", x, d.window, ceil_mode=ceil, return_indices=True, **d.settings
        )
        ours = module.max_pool(
            x, d.window, layout=d.layout, ceil=ceil, return_indices=True, **d.settings
        )
        assert_matches(ours[0], y)
        assert_matches(ours[1], indices)
        restored = torch.zeros(*x.shape, dtype=y.dtype)
        restored.flatten(2).scatter_(2, indices.flatten(2), y.flatten(2))
        assert_matches(module.max_unpool(*ours, layout=d.layout, output_size=d.sizes), restored)


@ranks
@pytest.mark.parametrize("ceil", [False, True])
@pytest.mark.parametrize("count_padding", [False, True])
def test_avg_pool(module, rank, ceil, count_padding):
    for d in draws(rank):
        y = d.torch("avg_pool", d.x, d.window, d.stride, d.padding, ceil, count_padding)
        ours = {"stride": d.stride, "padding": d.padding, "count_padding": count_padding}
        assert_matches(module.avg_pool(d.x, d.window, layout=d.layout, ceil=ceil, **ours), y)


def test_ceil_keeps_a_window_wider_than_the_input(module):
    x = np.array([[[1.0, 3.0]]])
    y = F.max_pool1d(torch.from_numpy(x), 3, 2, ceil_mode=True)
    assert_matches(module.max_pool(x, 3, layout="NCW", stride=2, ceil=True), y)


@ranks
@pytest.mark.parametrize("p", [1, 2, 3.5])
def test_lp_pool(module, rank, p):
    for d in draws(rank):
        window, stride = (d.window, d.stride) if rank > 1 else (d.window[0], d.stride[0])
        y = d.torch("lp_pool", np.abs(d.x), p, window, stride)  # PyTorch keeps the signs.
        assert_matches(module.lp_pool(d.x, window, layout=d.layout, p=p, stride=stride), y)


@ranks
def test_adaptive_pools(module, rank):
    for d in draws(rank):
        size, x = d.ints(1, 9 if rank < 3 else 4), d.x.round()
        mean = d.torch("adaptive_avg_pool", x, size)
        assert_matches(module.adaptive_avg_pool(x, size, layout=d.layout), mean)
        ours = module.adaptive_max_pool(x, size, layout=d.layout, return_indices=True)
        for got, want in zip(ours, d.torch("adaptive_max_pool", x, size, return_indices=True)):
            assert_matches(got, want)
