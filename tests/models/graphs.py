"""Seeded random models, with branches, shared weights, reused results and in-place operations."""

import random
from functools import partial

import torch
from torch import nn
from torch.nn import functional


def _add_into(a, b):
    a += b
    return a


def _pad(x, widths, mode, value):
    return functional.pad(x, widths, mode, value)


def _with_kernel_from(convolution, function, x):
    return function(x, convolution.weight * 2, convolution.bias, padding="same")


def _change_part(x):
    x[:, :1].mul_(0.5)
    return x


def _after_a_break(x):
    torch._dynamo.graph_break()
    return x


def _frozen_norm(norm, x):
    """A batch norm as detection models write it out."""
    shape = -1, *[1] * (x.ndim - 2)
    scale = (norm.running_var.reshape(shape) + 0.1).rsqrt()
    return x * scale + (0.5 - norm.running_mean.view(shape) * scale)


def _scaled_linear(linear, x):
    y = linear(x.movedim(1, -1))
    return (linear.weight[0] * y).movedim(-1, 1)


_ACTIVATIONS = [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.ELU, partial(nn.LeakyReLU, 0.2)]
_UNARY = [
    *(torch.relu, torch.relu_, torch.sigmoid, torch.tanh, functional.gelu, _change_part),
    partial(functional.gelu, approximate="tanh"),
    partial(functional.hardtanh, min_val=-0.5, max_val=6.0),
    partial(functional.dropout, training=False),
    lambda x: x.sigmoid_(),
    lambda x: x.mul_(0.5),
    lambda x: x + 1,
    *[lambda x: x * x.mean(tuple(range(2, x.ndim)), keepdim=True).sigmoid()] * 3,
    lambda x: x.transpose(-1, 0).contiguous().transpose(-1, 0),
    lambda x: x[:, :, : x.shape[2] // 2 + 1],
    lambda x: x.view_as(x),
    lambda x: functional.interpolate(x, scale_factor=1.5),
    lambda x: functional.group_norm(x, 1),
    lambda x: 0.5 * x,
    lambda x: x.contiguous(),
    lambda x: x.clone(),
    lambda x: x.to(x.dtype),
    lambda x: x.round().float().type_as(x),
    lambda x: x.chunk(2, 1)[-1],
    lambda x: torch.cat(x.split(2, dim=1)[::-1], 1),
    lambda x: x.flatten(2).softmax(-1).view(x.shape),
    lambda x: functional.layer_norm(x.movedim(1, -1), x.shape[1:2]).movedim(-1, 1),
    lambda x: x[:, [0]].expand_as(x).clone(),
    lambda x: functional.pad(x.transpose(0, 1), (0, 0)).relu_().transpose(0, 1),
]
_BINARY = [
    *[lambda a, b: a + b, _add_into] * 3,
    lambda a, b: a.add_(b),
    lambda a, b: torch.add(a, b, alpha=2),
    lambda a, b: a + b[:, :1],
    lambda a, b: a * b.tanh(),
]


class RandomModel(nn.Module):
    """Each operation reads earlier results, mostly the latest, and some of them are returned."""

    def __init__(self, seed, breaks=False):
        super().__init__()
        torch.manual_seed(seed)
        self.draw = draw = random.Random(seed)
        self.rank = draw.choice([1, 2, 2, 2, 3])
        sizes = [draw.randint(5, [40, 20, 8][self.rank - 1]) for _ in range(self.rank)]
        self.shape = draw.randint(1, 3), draw.choice([1, 3, 8, 16, 19]), *sizes
        self.layers, self.program = nn.ModuleList(), []
        values, length = [torch.randn(self.shape)], draw.randint(6, 24)
        while len(self.program) < length:
            i = len(values) - 1 if draw.random() < 0.8 else draw.randrange(len(values))
            function, reads = self._operation(values, i, breaks)
            try:
                with torch.no_grad():
                    values.append(function(*[values[j].clone() for j in reads]))
            except (RuntimeError, ValueError):
                continue  # Such as a window that is too large.
            self.program.append((function, reads))
        self.returned = [len(values) - 1, *draw.sample(range(len(values)), draw.randint(0, 3))]
        self.eval()

    def forward(self, x):
        values = [x]
        for function, reads in self.program:
            values.append(function(*[values[i] for i in reads]))
        return [values[i] for i in self.returned]

    def _layer(self, name, *args, **kwargs):
        self.layers.append(getattr(nn, name.format(self.rank))(*args, **kwargs).eval())
        return self.layers[-1]

    def _operation(self, values, i, breaks):
        draw, x = self.draw, values[i]
        kinds = {"conv": 8, "norm": 5, "activation": 4, "binary": 5, "unary": 3, "pad": 2}
        kinds |= {"pool": 2, "cat": 3, "again": 1, "linear": 2, "group": 2, "break": breaks}
        (kind,) = draw.choices(list(kinds), kinds.values())
        if kind == "linear" and draw.random() < 0.5:
            return partial(_scaled_linear, self._layer("Linear", x.shape[1], x.shape[1])), [i]
        if kind == "linear":
            return self._layer("Linear", x.shape[-1], x.shape[-1], draw.random() < 0.5), [i]
        if kind in ("binary", "cat"):
            start = 2 if kind == "cat" else 1
            j = draw.choice([j for j, y in enumerate(values) if y.shape[start:] == x.shape[start:]])
            function = draw.choice(_BINARY) if kind == "binary" else lambda *xs: torch.cat(xs, 1)
            return function, draw.sample([i, j], 2)
        simple = {
            "activation": lambda _: draw.choice(_ACTIVATIONS)(inplace=draw.random() < 0.5),
            "unary": lambda _: draw.choice(_UNARY),
            "again": lambda _: draw.choice([*self.layers, nn.Identity()]),
            "break": lambda _: _after_a_break,
        }
        return (simple.get(kind) or getattr(self, f"_{kind}"))(x.shape[1]), [i]

    def _conv(self, channels):
        draw = self.draw
        groups = draw.choice([1, 1, 1, channels, 2 - channels % 2])
        filters = draw.choice([channels, channels, groups * draw.choice([1, 2, 5])])
        window, stride = draw.choice([1, 2, 3, 3, 5]), draw.choice([1, 1, 1, 2])
        settings = {"groups": groups, "bias": draw.random() < 0.5, "stride": stride}
        settings |= {"padding": draw.choice([0, window // 2, window // 2])}
        settings |= {"dilation": draw.choice([1, 1, 1, 2])}
        if draw.random() < 0.2:
            extra = draw.randrange(stride)
            return self._layer(
                "ConvTranspose{}d", channels, filters, window, output_padding=extra, **settings
            )
        mode = draw.choice(["zeros"] * 5 + ["reflect", "replicate", "circular"])
        layer = self._layer("Conv{}d", channels, filters, window, padding_mode=mode, **settings)
        if draw.random() < 0.1:
            return nn.utils.parametrizations.weight_norm(layer)
        if groups == 1 and window % 2 and draw.random() < 0.15:
            return partial(_with_kernel_from, layer, getattr(functional, f"conv{self.rank}d"))
        return layer

    def _norm(self, channels):
        layer = self._layer("BatchNorm{}d", channels, 1e-3, affine=self.draw.random() < 0.8)
        for x in (*layer.parameters(), layer.running_mean):
            nn.init.normal_(x)
        layer.running_var.uniform_(0.5, 2)
        return partial(_frozen_norm, layer) if self.draw.random() < 0.2 else layer

    def _group(self, channels):
        groups, affine = self.draw.choice([0, 1, 2 - channels % 2]), self.draw.random() < 0.7
        name, sizes = (
            ("GroupNorm", [groups, channels]) if groups else ("InstanceNorm{}d", [channels])
        )
        layer = self._layer(name, *sizes, 1e-3, affine=affine)
        for x in layer.parameters():
            nn.init.normal_(x)
        return layer

    def _pad(self, _):
        draw = self.draw
        low, high = draw.choice([(0, 0), (0, 2), (0, 2), (-1, 1)])
        widths = [draw.randint(low, high) for _ in range(2 * self.rank)]
        mode = draw.choice(["constant", "constant", "reflect", "replicate", "circular"])
        value = draw.choice([None, 0.0, 1.5]) if mode == "constant" else None
        return partial(_pad, widths=widths, mode=mode, value=value)

    def _pool(self, _):
        draw = self.draw
        name = draw.choice(["MaxPool{}d", "AvgPool{}d", "AdaptiveAvgPool{}d", "AdaptiveMaxPool{}d"])
        if name.startswith("Adaptive"):
            return self._layer(name, draw.choice([1, 3, 7]))
        window, stride, padding = draw.randint(2, 3), draw.randint(1, 2), draw.randint(0, 1)
        return self._layer(name, window, stride, padding, ceil_mode=draw.random() < 0.3)
