"""The step of `KFAC`, against the Kronecker system written out, `curvlinops` and SGD."""

import copy
import math

import pytest
import torch
from curvlinops import KFACLinearOperator
from torch import nn
from torch.testing import assert_close

from tests.curvature.training import backward, batch, network, normal, seeded, train
from transom import curvature
from transom.curvature.torch import KFAC
from transom.layers.torch import Conv


def loss(y):
    return (y.tanh() - normal(*y.shape)).square().mean()


def patches(layer, x, filter_axis=0):
    """(groups, all positions, D): the derivatives of one filter of each group by its weights."""
    groups = getattr(layer, "groups", 1)

    def outputs(weight):
        return torch.func.functional_call(layer, {"weight": weight}, x).flatten()

    jacobian = torch.func.jacfwd(outputs)(layer.weight.detach())
    jacobian = jacobian.movedim(filter_axis + 1, 0)
    firsts = jacobian[:: len(jacobian) // groups].flatten(2)
    return [rows[rows.any(1)] for rows in firsts]


def solve(a, g, gradient, damping):
    """`(G + √λ / π I) ⊗ (A + π √λ I)` against a gradient of (filters, D)."""
    balance = (a.diagonal().mean() / g.diagonal().mean()).sqrt()
    a = a + balance * math.sqrt(damping) * torch.eye(len(a))
    g = g + math.sqrt(damping) / balance * torch.eye(len(g))
    return torch.linalg.solve(torch.kron(g, a), gradient.flatten()).view_as(gradient)


def as_matrix(weight, bias, filter_axis):
    rows = weight.movedim(filter_axis, 0).flatten(1)
    return rows if bias is None else torch.cat([rows, bias[:, None]], 1)


#: A layer, its input's shape, the examples in that, and where the result has its channels.
LAYERS = [
    (nn.Linear(4, 3), (5, 4), 5, -1),
    (nn.Linear(4, 3, bias=False), (5, 2, 3, 4), 5, -1),
    (nn.Linear(4, 3), (4,), 1, -1),
    (nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), (3, 4, 9), 3, 1),
    (nn.Conv1d(2, 3, 4, padding="same", padding_mode="circular"), (3, 2, 7), 3, 1),
    (nn.Conv2d(2, 3, (3, 2), padding=(1, 2), padding_mode="reflect"), (3, 2, 5, 4), 3, 1),
    (nn.Conv2d(3, 3, 2, groups=3, bias=False), (3, 5, 4), 1, 0),
    (nn.Conv3d(2, 2, 2, (1, 2, 1), 1, padding_mode="replicate"), (2, 2, 3, 4, 3), 2, 1),
    (Conv(2, 3, 3, layout="NHWC", stride=2, padding="same"), (3, 5, 4, 2), 3, -1),
    (Conv(4, 2, 3, layout="...WC", kernel_layout="WIO", groups=2), (2, 3, 6, 4), 6, -1),
]


@pytest.mark.parametrize(("layer", "shape", "examples", "channel_axis"), LAYERS, ids=repr)
def test_a_step_solves_the_kronecker_system(layer, shape, examples, channel_axis):
    layer, x = seeded(copy.deepcopy(layer)), normal(*shape)
    axis = 2 if getattr(layer, "kernel_layout", None) == "WIO" else 0
    inputs, before = patches(layer, x, axis), as_matrix(layer.weight, layer.bias, axis).detach() + 0
    y = layer(x)
    (grad,) = torch.autograd.grad(loss(y) * examples, y)
    outputs = grad.movedim(channel_axis, -1).reshape(-1, grad.shape[channel_axis])

    optimizer = KFAC(layer, 0.1, damping=0.01, kl_clip=None)
    loss(layer(x)).backward()
    optimizer.step()

    gradient = as_matrix(layer.weight.grad, getattr(layer.bias, "grad", None), axis)
    steps, groups = [], len(inputs)
    for a, g, own in zip(inputs, outputs.chunk(groups, 1), gradient.chunk(groups)):
        a = a if layer.bias is None else nn.functional.pad(a, (0, 1), value=1)
        steps.append(solve(a.T @ a / len(a), g.T @ g / examples, own, 0.01))
    assert_close(as_matrix(layer.weight, layer.bias, axis), before - 0.1 * torch.cat(steps))


def test_the_factors_are_those_of_curvlinops():
    model = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Conv2d(4, 3, 2, stride=2, bias=False)),
        *(nn.Flatten(2), nn.Linear(4, 5), nn.Tanh(), nn.Flatten(), nn.Linear(15, 12)),
    )
    model, data = seeded(model), [batch(0), batch(1, size=5)]
    theirs = KFACLinearOperator(
        model, nn.CrossEntropyLoss(), list(model.parameters()), data,
        fisher_type="empirical", separate_weight_and_bias=False,
    )  # fmt: skip
    optimizer = KFAC(model, 0, decay=1)
    for each in data:
        optimizer.zero_grad()
        backward(model, *each)
        optimizer.step()
    saved = theirs.state_dict()
    for name in "0247":
        state = optimizer.state[model.get_submodule(name).weight]
        assert_close(state["input_factor"][0], saved["input_covariances"][name])
        assert_close(state["output_factor"][0], saved["gradient_covariances"][name])


@pytest.mark.parametrize("kl_clip", [1e-4, 1e9])
def test_many_steps_follow_the_functions_and_sgd(kl_clip):
    model = network()
    twin, settings = network(), {"lr": 0.05, "momentum": 0.8, "weight_decay": 0.01}
    optimizer = KFAC(
        model, **settings, decay=0.7, kl_clip=kl_clip, factor_every=2, decompose_every=3
    )
    sgd = torch.optim.SGD(twin.parameters(), **settings)
    schedules = [torch.optim.lr_scheduler.OneCycleLR(each, 0.1, 9) for each in (optimizer, sgd)]
    layers = {twin[0]: ("NCHW", 3, 1), twin[4]: ("NTC", 1, 0)}
    running = {layer: [curvature.RunningFactor(0.7) for _ in "AG"] for layer in layers}
    seen, decomposed = {}, {}
    for layer in layers:
        layer.register_forward_hook(lambda m, x, y: seen.update({m: (*x, y)}) or y.retain_grad())

    for step in range(7):
        train(model, optimizer, [step])
        sgd.zero_grad()
        backward(twin, *batch(step))
        pairs = []
        for layer, (layout, window, padding) in layers.items():
            (x, y), (a, g) = seen[layer], running[layer]
            if step % 2 == 0:
                a.update(
                    curvature.input_factor(x, window, layout=layout, padding=padding, bias=True)
                )
                g.update(curvature.output_factor(8 * y.grad, layout=layout))
            if step % 3 == 0:
                decomposed[layer] = curvature.decompose(a), curvature.decompose(g)
            directions = curvature.precondition(
                layer.weight.grad, *decomposed[layer],
                kernel_layout="OI*", damping=1e-3, bias_grad=layer.bias.grad,
            )  # fmt: skip
            pairs += zip(layer.parameters(), directions)
        length = sgd.param_groups[0]["lr"] ** 2 * sum((p.grad * v).sum() for p, v in pairs)
        for p, v in pairs:
            p.grad = v * min(1, math.sqrt(kl_clip / length))
        sgd.step()
        for schedule in schedules:
            schedule.step()
        assert_close(model.state_dict(), twin.state_dict())


class Scaled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Renamed(nn.Linear):
    pass


class Assorted(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.tied = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.tied.weight = self.embedding.weight
        self.sparse = nn.Embedding(5, 4, sparse=True)
        self.attention = nn.MultiheadAttention(4, 1, bias=False)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
        self.scaled, self.renamed = Scaled(4, 4), Renamed(4, 4)
        self.uncalled, self.frozen = nn.Linear(4, 4), nn.Linear(4, 4)
        self.frozen.weight.requires_grad_(False)

    def forward(self, tokens):
        x = self.embedding(tokens) + self.sparse(tokens)
        x = self.renamed(input=self.scaled(self.normed(self.attention(x, x, x)[0])))
        return self.tied(self.frozen(nn.functional.linear(x, *self.uncalled.parameters())))


def test_all_other_parameters_get_plain_momentum_and_are_listed():
    model = seeded(Assorted())
    twin = copy.deepcopy(model)
    optimizers = KFAC(model, 0.1), torch.optim.SGD(twin.parameters(), 0.1, momentum=0.9)
    for each, optimizer in zip((model, twin), optimizers):
        loss(each(torch.arange(6).view(3, 2) % 5)).backward()
        optimizer.step()
    special = {"renamed.weight": "kfac", "renamed.bias": "kfac", "frozen.weight": "frozen"}
    assert (
        optimizers[0].methods()
        == dict.fromkeys(dict(twin.named_parameters()), "momentum") | special
    )
    for (name, p), plain in zip(model.named_parameters(), twin.parameters()):
        assert torch.allclose(p, plain) == (special.get(name) != "kfac"), name


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"lr": -1}, ValueError, "lr=-1 is out of range"),
        ({"damping": math.nan}, ValueError, "damping=nan"),
        ({"decay": 1.5}, ValueError, "from 0 to 1"),
        ({"momentum": "0.9"}, TypeError, "momentum='0.9' is not a real number"),
        ({"kl_clip": 0}, ValueError, "or None for no clipping"),
        ({"factor_every": 0}, ValueError, "factor_every=0"),
        ({"decompose_every": 2.5}, TypeError, "decompose_every=2.5"),
        ({"model": nn.Linear(1, 1).parameters()}, TypeError, "the model itself"),
        ({"model": nn.LazyLinear(1)}, ValueError, "Run the model on one batch"),
    ],
)
def test_refusals(settings, error, message):
    with pytest.raises(error, match=message):
        KFAC(**{"model": nn.Linear(1, 1), "lr": 0.1} | settings)


def test_a_layer_too_large_is_named_and_the_remedy_works():
    model = nn.ModuleDict({"small": nn.Linear(2, 2), "head": nn.Linear(2_000_000, 1, bias=False)})
    with pytest.raises(MemoryError, match=r"'head', Linear\(in_features=2000000.* GB .* freeze it"):
        KFAC(model, 0.1)
    model.head.requires_grad_(False)
    optimizer = KFAC(model, 0.1)
    model.head.requires_grad_(True)
    before = model.head.weight.detach().clone()
    model.head(torch.ones(2_000_000)).backward()
    optimizer.step()
    assert optimizer.methods()["head.weight"] == "momentum"
    assert_close(model.head.weight, before - 0.1)
