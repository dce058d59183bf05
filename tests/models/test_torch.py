"""`accelerate` changes nothing about a PyTorch model but its speed."""

import copy
import gc
import inspect
import io
import pickle
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import transom as tr
from tests.backends.test_torch_kernels import launches

KINDS = ["Conv", "Conv", "ConvTranspose", "MaxPool", "AvgPool"]
KINDS += ["AdaptiveAvgPool", "AdaptiveMaxPool"]
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


class Block(nn.Module):
    """Uses its convolutions' results as models do."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")
        self.second = nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, padding="same"))
        self.kernel = nn.Parameter(torch.randn(4, 2, 2, 2))

    def upsample(self, x):
        return F.max_pool1d(F.conv_transpose2d(x, self.kernel, stride=2).flatten(2), 3)

    def forward(self, x, scale=1):
        y = self.first(x)
        y += x
        y = F.relu(self.second(y), inplace=True)
        return self.upsample(y).view(len(x), -1) * scale


def block():
    torch.manual_seed(0)
    return Block().double(), torch.randn(2, 4, 7, 6, dtype=torch.float64, requires_grad=True)


def outcome(model, *arguments):
    """The results, and the gradients by all that takes one."""
    results = model(*arguments)
    results = results if isinstance(results, tuple) else (results,)
    leaves = [x for x in (*arguments, *model.parameters()) if x.requires_grad]
    return results, torch.autograd.grad(results[0].sin().sum(), leaves)


def assert_same(model, *arguments, fast=None, **tolerances):
    """Returns the number of kernels that the accelerated model launched."""
    expected = outcome(model, *arguments)
    with launches() as seen:
        found = outcome(fast or tr.accelerate(copy.deepcopy(model)), *arguments)
    assert_close(found, expected, **tolerances)
    assert [y.stride() for y in found[0]] == [y.stride() for y in expected[0]]
    return len(seen)


def draw_layer(rng, rank):
    """A module and its input's channels, with settings that PyTorch may refuse."""

    def each(*choices):
        return tuple([rng.choice(choices) for _ in range(rank)])

    kind = rng.choice(
        [
            "Conv",
            "Conv",
            "ConvTranspose",
            "MaxPool",
            "AvgPool",
            "AdaptiveAvgPool",
            "AdaptiveMaxPool",
        ]
    )
    make, channels, flag = getattr(nn, f"{kind}{rank}d"), rng.choice([1, 2, 6]), rng.random() < 0.5
    window = each(1, 2, 3, 3), each(1, 1, 2, 3), each(0, 0, 1)
    if kind == "AvgPool":
        return make(*window, flag, rng.random() < 0.5), channels
    if kind == "MaxPool":
        return make(*window, each(1, 1, 2), rng.random() < 0.5, flag), channels
    if "Adaptive" in kind:
        return make(each(1, 2, 5, *[None] * (rank > 1)), *[flag] * ("Max" in kind)), channels
    groups = rng.choice([1, channels])
    more = {"dilation": each(1, 1, 2), "groups": groups, "bias": flag}
    if kind == "ConvTranspose":
        more["output_padding"] = each(0, 0, 1)
    else:
        more["padding_mode"] = rng.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
        window = (window[0], 1, rng.choice(["same", "valid"])) if rng.random() < 0.2 else window
    return make(channels, groups * rng.choice([1, 3]), *window, **more), channels


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_seeded_layers_give_the_same_values_gradients_and_strides(rank, dtype):
    ran = on_kernels = 0
    for seed in range(160):
        rng = random.Random(seed)
        torch.manual_seed(seed)
        layer, channels = draw_layer(rng, rank)
        sizes = [rng.choice([1, 4, 5, 8]) for _ in range(rank)]
        x, layer = torch.randn(rng.choice([1, 2]), channels, *sizes, dtype=dtype), layer.to(dtype)
        if rank > 1 and rng.random() < 0.4:
            x = x.clone(memory_format=FORMATS[x.ndim])
        elif rng.random() < 0.2:
            x = x.transpose(1, -1).contiguous().transpose(1, -1)
        if rank > 1 and rng.random() < 0.3:
            layer = layer.to(memory_format=FORMATS[x.ndim])
        try:
            y = layer(x)
        except (RuntimeError, ValueError):
            continue
        if (y[0] if isinstance(y, tuple) else y).isfinite().all():  # No window is all padding.
            ran += 1
            on_kernels += assert_same(layer, x.requires_grad_(), rtol=1e-4, atol=1e-4) > 0
    assert ran > 100 and on_kernels > 0.8 * ran


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: torch.conv2d(input=x, weight=k, padding=[1], stride=(1, 2)),
        lambda x, k: F.conv2d(x[0], k),
        lambda x, k: F.conv2d(x[:0], k),
        lambda x, k: F.conv1d(x.flatten(2), k.flatten(2), None, 2, "valid"),
        lambda x, k: F.conv3d(x[:, :, None], k[:, :, None], k[:, 0, 0, 0]),
        lambda x, k: F.max_pool2d(x, 2, [], return_indices=True),
        lambda x, k: torch.max_pool2d(x, [3], [2], [1]),
        lambda x, k: F.avg_pool2d(x, kernel_size=2, divisor_override=3),
        lambda x, k: F.lp_pool2d(x, 2, 2),
        lambda x, k: F.adaptive_max_pool2d(x, (2, None), return_indices=True),
        lambda x, k: F.max_unpool2d(*F.max_pool2d(x[..., :6], 2, return_indices=True), 2),
        lambda x, k: torch.view_as_real(F.conv2d(x * 1j, k * 1j)),
    ],
)
def test_functional_calls_in_every_spelling(function):
    x, kernel = [torch.randn(s, dtype=torch.float64) for s in [(2, 4, 6, 7), (3, 4, 3, 3)]]
    assert_same(Calling(lambda x: function(x, kernel)), x.requires_grad_())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.conv2d(x, torch.ones(2, 3, 3, 3)),
        lambda x: F.conv2d(x, torch.ones(2, 4, 3, 3).double()),
        lambda x: F.conv2d(x, torch.ones(2, 4, 9, 9)),
        lambda x: F.conv2d(x, torch.ones(2, 4, 3, 3), torch.ones(3)),
        lambda x: F.max_pool2d(x, 2, padding=2),
    ],
)
def test_a_mistake_gets_pytorch_s_own_error(function):
    messages = []
    for model in (Calling(function), tr.accelerate(Calling(function))):
        with tr.engine("kernels"), pytest.raises(RuntimeError) as caught:
            model(torch.ones(1, 4, 5, 5))
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_the_model_is_returned_untouched_but_for_its_speed():
    model, x = block()
    plain, hooked = copy.deepcopy(model), []
    before = [type(m) for m in model.modules()], [*model.parameters()], [*model.state_dict()]
    model.first.register_forward_hook(lambda module, *_: hooked.append(module))
    assert tr.accelerate(model) is model
    held = dict(vars(model))
    assert vars(tr.accelerate(model, algorithm="direct")) == held
    assert before[0] == [type(m) for m in model.modules()] and before[2] == [*model.state_dict()]
    assert all(a is b for a, b in zip(before[1], model.parameters(), strict=True))
    assert inspect.signature(model.forward) == inspect.signature(plain.forward)
    assert repr(model) == repr(plain)
    assert assert_same(plain, x, fast=model) >= 11 and hooked == [model.first]
    with launches() as seen:
        plain(x, scale=2)
    assert not seen


def test_copies_and_pickles_are_accelerated_and_have_their_own_weights():
    model = tr.accelerate(nn.Sequential(nn.Conv2d(2, 2, 3), nn.MaxPool2d(2)))
    x, stored = torch.randn(1, 2, 8, 8), io.BytesIO()
    expected = model(x)
    torch.save(model, stored)
    stored.seek(0)
    twins = (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        torch.load(stored, weights_only=False),
    )
    model[0].weight.data.zero_()
    del model
    gc.collect()
    for twin in twins:
        with launches() as seen:
            assert_close(twin(x), expected)
        assert len(seen) == 2


def test_other_devices_autocast_and_replicas():
    model, x = block()
    model, x = tr.accelerate(model.float()), x.float()
    with launches() as seen, torch.autocast("cpu", torch.bfloat16):
        assert model.first(x).dtype == torch.bfloat16
    with launches() as more:
        assert copy.deepcopy(model).to("meta")(x.to("meta")).shape == model.float()(x).shape
    assert not seen and len(more) == 4
    replica = model.first._replicate_for_data_parallel()
    replica.weight, replica.bias = 0 * model.first.weight, None
    assert not replica(x).any()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoints_of_modules_and_of_methods(reentrant):
    class Saving(Block):
        def forward(self, x):
            y = checkpoint(self.first, x, use_reentrant=reentrant)
            return checkpoint(lambda y: self.upsample(self.second(y)), y, use_reentrant=reentrant)

    model, x = Saving().double(), block()[1]
    fast = tr.accelerate(copy.deepcopy(model))
    model(x).square().sum().backward()
    with launches() as seen:
        fast(x).square().sum().backward()
    assert_close(*[[p.grad for p in each.parameters()] for each in (fast, model)])
    assert len(seen) >= 8


def test_an_error_or_an_interrupt_leaves_other_models_alone():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tr.accelerate(nn.Sequential(Calling(interrupted)))(None)
    with launches() as seen:
        F.max_pool2d(torch.ones(1, 1, 4, 4), 2)
    assert not seen


def test_direct_keeps_sums_of_integers_exact():
    x = torch.randint(-4, 5, (2, 64, 40, 40)).float().requires_grad_()
    for algorithm, exact in (("auto", False), ("direct", True)):
        layer = nn.Conv2d(64, 64, 3, bias=False)
        layer.weight.data.random_(-4, 5)
        with launches("auto") as seen:
            y = tr.accelerate(layer, algorithm=algorithm)(x)
            (grad,) = torch.autograd.grad(y, x, y.detach().round() % 3)
        assert seen and [bool((t % 1 == 0).all()) for t in (y, grad)] == [exact] * 2


def test_compilers_exporters_and_transforms_take_the_model():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU(), nn.MaxPool2d(2))
    x, fast = torch.randn(3, 2, 8, 8), tr.accelerate(copy.deepcopy(model))
    with launches() as seen:
        graphs = [
            torch.export.export(fast, (x,)).module(),
            torch.jit.trace(fast, x, check_trace=False),
            torch.jit.script(fast),
            torch.fx.symbolic_trace(fast),
        ]
    assert not seen and not any("transom" in graph.code for graph in graphs)
    with tr.engine("kernels"):
        for function in (*graphs, torch.compile(fast, fullgraph=True, backend="aot_eager")):
            assert_close(function(x), model(x))

        def per_example(model):
            def loss(parameters, x):
                return torch.func.functional_call(model, parameters, x[None]).square().sum()

            return torch.func.vmap(torch.func.grad(loss), (None, 0))(
                dict(model.named_parameters()), x
            )

        with launches() as seen:
            assert_close(per_example(fast), per_example(model))
    assert len(seen) == 4


def test_two_processes_under_distributed_data_parallel(tmp_path):
    script = Path(__file__).with_name("replica.py")
    command = [sys.executable, script, tmp_path / "store"]
    processes = [subprocess.Popen([*command, rank], stderr=-1, text=True) for rank in "01"]
    errors = [process.communicate(timeout=300)[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], errors


def test_a_short_training_run_follows_the_native_one():
    def losses(model):
        generator = torch.Generator().manual_seed(1)
        optimiser, found = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9), []
        for _ in range(12):
            x = torch.randn(8, 3, 32, 32, generator=generator)
            loss = F.mse_loss(model(x), x.flip(1))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            found.append(loss.item())
        return torch.tensor(found)

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 48, 3, padding=1), nn.BatchNorm2d(48), nn.Tanh(), nn.AvgPool2d(3, 1, 1)
    model = nn.Sequential(*layers, nn.Conv2d(48, 48, 3, padding=1), nn.ConvTranspose2d(48, 3, 1))
    with launches("auto") as seen:
        found = losses(tr.accelerate(copy.deepcopy(model)))
    assert len(seen) >= 36 and found[-1] < 0.9 * found[0]
    assert_close(found, losses(model), rtol=1e-4, atol=0)


@pytest.mark.parametrize("model", [None, "resnet50", nn.Conv2d, torch.ones(2), [nn.ReLU()]])
def test_anything_else_is_refused_with_what_is_accepted(model):
    with pytest.raises(TypeError, match=r"takes a torch.nn.Module, or a function of JAX arrays"):
        tr.accelerate(model)


def test_a_wrong_algorithm_is_refused_before_the_model_is_changed():
    model = nn.ReLU()
    with pytest.raises(ValueError, match="algorithm='winograd' is not known"):
        tr.accelerate(model, algorithm="winograd")
    assert vars(model).keys() == vars(nn.ReLU()).keys()


def small():
    torch.manual_seed(0)
    layers = nn.Conv2d(4, 4, 3, padding=1), nn.Tanh(), nn.MaxPool2d(2)
    return nn.Sequential(*layers).double(), torch.randn(2, 4, 6, 6, dtype=torch.float64)


def assert_same_under(use):
    """`use(model, x)` gives the same for an accelerated model. Returns the number of kernels."""
    model, x = small()
    with launches() as seen:
        found = use(tr.accelerate(copy.deepcopy(model)), x)
    assert_close(found, use(model, x))
    return len(seen)


def test_forward_mode_over_forward_mode():
    twice = lambda f: torch.func.jacfwd(torch.func.jacfwd(f))  # noqa: E731
    assert_same_under(lambda model, x: twice(lambda s: model(x * s * s).sum())(x[0, 0, 0, 0]))


def test_an_ensemble_s_results_and_per_example_gradients_can_be_viewed():
    def use(model, x):
        def run(weight, x):
            return torch.func.functional_call(model[0], {"weight": weight}, (x,)).view(len(x), -1)

        weight = model[0].weight.detach()
        gradient = torch.func.grad(lambda weight, x: run(weight, x[None]).square().sum())
        each = torch.vmap(gradient, (None, 0))(weight, x).view(len(x), -1)
        return torch.vmap(run, (0, None))(torch.stack([weight, -weight]), x), each

    assert assert_same_under(use)


def test_a_compiled_module_inside_an_accelerated_one_stays_one_graph():
    model, x = small()
    outer = nn.Sequential(torch.compile(copy.deepcopy(model), backend="eager", fullgraph=True))
    assert_close(tr.accelerate(outer)(x), model(x))


def test_a_graph_that_is_recorded_before_dispatch_holds_the_convolution():
    assert_same_under(lambda model, x: make_fx(model, pre_dispatch=True)(x)(x + 1))


def test_subclasses_and_modes_still_see_each_convolution():
    def doubled(func, args):
        return (args[0] * 2, *args[1:]) if func is torch.conv2d else args

    class Doubling(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return super().__torch_function__(func, types, doubled(func, args), kwargs)

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            return func(*doubled(func, args), **kwargs or {})

    def under_mode(model, x):
        with Mode():
            return model(x)

    assert assert_same_under(lambda model, x: model(x.as_subclass(Doubling))) == 2
    assert_same_under(under_mode)


def test_a_weight_that_is_converted_between_the_passes_is_refused():
    model, x = small()
    with tr.engine("kernels"):
        y = tr.accelerate(model)(x.requires_grad_())
    model.float()
    with pytest.raises(RuntimeError, match="between the two passes"):
        y.sum().backward()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_transformer_keeps_its_fused_path_which_clears_padded_positions():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
    model = Calling(encoder).eval()
    arguments = torch.randn(2, 5, 8), None, torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert_close(tr.accelerate(copy.deepcopy(model))(*arguments), model(*arguments))
