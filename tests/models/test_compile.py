"""The backend of `torch.compile` is never stale, and leaves what it cannot do to PyTorch."""

import copy
import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

import transom as tr
from tests.backends.test_torch_kernels import launches


class Block(nn.Module):
    def __init__(self, channels=8):
        super().__init__()
        self.first, self.norm = nn.Conv2d(channels, channels, 3), nn.BatchNorm2d(channels)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.eval()

    def forward(self, x):
        y = self.norm(self.first(functional.pad(x, (0, 2, 1, 1)))).relu_()
        y = self.second(y)
        y += x
        return functional.max_pool2d(functional.silu(y), 2)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)


def compiled(model, **options):
    return torch.compile(model, backend="transom", options=options)


def image(side=10, channels=8):
    return torch.randn(2, channels, side, side)


def check(fast, model, x):
    """Compare the results, and count the launches of a call that has nothing left to prepare."""
    with torch.no_grad():
        found = fast(x)
        assert_close(found, model(x), rtol=1e-4, atol=1e-4, check_stride=True, equal_nan=True)
        with launches("auto") as seen:
            assert_close(fast(x), found, rtol=0, atol=0, equal_nan=True)
    return len(seen)


def native_calls(fast, x):
    with torch.no_grad(), torch.profiler.profile() as profile:
        fast(x)
    return {event.name.removeprefix("aten::") for event in profile.events()}


def test_a_block_is_one_launch_with_nothing_left_to_pytorch():
    model, x = Block(), image()
    fast = compiled(model)
    assert check(fast, model, x) == 1
    names = native_calls(fast, x)
    assert "empty_strided" in names
    assert not names & {"conv2d", "batch_norm", "pad", "relu_", "add_", "silu", "max_pool2d"}


class Split(nn.Module):
    """Views, a computed kernel, constant factors and a concatenation, as in newer networks."""

    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 32, 1))
        self.second, self.gain = nn.Conv2d(16, 16, 3, padding=1), nn.Parameter(torch.randn(16))
        self.linear, self.norm = nn.Linear(16, 16), nn.GroupNorm(4, 48)

    def forward(self, x):
        a, b = self.first(x).chunk(2, 1)
        c = self.second(b) * self.gain.view(-1, 1, 1) + 1
        d = (self.linear(a.permute(0, 2, 3, 1)) * 0.5).permute(0, 3, 1, 2)
        return functional.silu(self.norm(torch.cat([b, c, d], 1))), a


def test_views_and_constants_leave_no_arithmetic_to_pytorch():
    model, x = Split(), image()
    fast = compiled(model)
    for _ in range(2):
        check(fast, model, x)
        model.first.parametrizations.weight.original0.detach().mul_(2)
        model.gain.detach().neg_()
    check(fast, model, x)
    assert not native_calls(fast, x) & {"_weight_norm", "mul", "add", "cat", "group_norm", "silu"}


@pytest.mark.parametrize("factor", [torch.inf, -torch.inf, torch.nan, 3e38, 0.0])
def test_an_extreme_factor_gives_pytorch_s_infinities_and_nans(factor):
    layer, x = nn.Conv2d(8, 8, 3), 20 * image()
    x[0, 0, 0, 0] = torch.inf

    def model(x):
        return layer(x) * factor

    with torch.no_grad():
        assert_close(compiled(model)(x), model(x), equal_nan=True)


@pytest.mark.parametrize(
    ("name", "value", "folds"),
    [
        ("weight", torch.inf, False),
        ("running_var", -1e-5, False),  # It cancels `eps`.
        ("running_var", torch.inf, True),
        ("running_mean", torch.inf, True),
        ("weight", 0, True),
        ("bias", -torch.inf, True),
    ],
)
def test_a_batch_norm_is_folded_only_while_its_scale_is_finite(name, value, folds):
    model, x = (
        nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)).double().eval(),
        image().double(),
    )
    fast, usual = compiled(model), copy.deepcopy(model.state_dict())
    assert check(fast, model, x) == 1
    getattr(model[1], name).detach()[3] = value
    assert check(fast, model, x) == folds
    model.load_state_dict(usual)
    assert check(fast, model, x) == 1


def test_an_infinite_gain_after_a_linear_layer_stays_infinite():
    model, x = Split(), image()

    def scaled(x):
        return model.linear(model.second(x.repeat(1, 2, 1, 1)).movedim(1, -1)) * model.gain

    model.gain.detach()[5] = torch.inf
    check(compiled(scaled), scaled, x)


@pytest.mark.parametrize("shape", [(1, 16, 40, 40, 40), (2, 6, 200, 200), (1, 6, 255, 255)])
def test_a_group_norm_keeps_its_digits_on_a_flat_background(shape):
    convolution = getattr(nn, f"Conv{len(shape) - 2}d")
    first, last = [convolution(shape[1], shape[1], 1) for _ in range(2)]
    model, x = nn.Sequential(first, nn.GroupNorm(2, shape[1]), last), torch.randn(shape)
    nn.init.constant_(first.bias, 30)
    x[:, :, : shape[2] // 2] = 0.3
    check(compiled(model), model, x)


@pytest.mark.parametrize("channels", [3, 8, 40])
@pytest.mark.parametrize("affine", [False, True])
def test_an_instance_norm_joins_the_launch_with_its_residual_and_activation(channels, affine):
    first, norm = nn.Conv1d(channels, channels, 1), nn.InstanceNorm1d(channels, affine=affine)
    for weight in norm.parameters():
        nn.init.normal_(weight)

    def model(x):
        return functional.leaky_relu(norm(first(x)) + x, 0.1)

    x = torch.randn(3, channels, 16 * 131)
    x[1, 0, 5] = torch.nan
    assert check(compiled(model), model, x) == 1


def test_a_deep_network_on_a_parameter_is_planned_in_time():
    layer, x = nn.Conv2d(8, 8, 1), nn.Parameter(image())

    def model(x):
        for _ in range(40):
            x = (x + layer(x)).tanh()
        return x

    check(compiled(model), model, x)


def step(model, optimizer, **settings):
    model(image()).sum().backward()
    optimizer(model.parameters(), lr=0.05, **settings).step()


class ThroughData(torch.optim.SGD):
    def step(self):
        for x in self.param_groups[0]["params"]:
            x.data.sub_(x.grad.sign(), alpha=0.05)


def compiled_step(model):
    model(image()).sum().backward()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, fused=True)
    torch.compile(lambda: optimizer.step(), backend="eager")()


def step_on_aliases(model):
    aliases = [x.detach() for x in model.parameters()]
    for x in aliases:
        x.grad = torch.randn_like(x)
    torch.optim.SGD(aliases, lr=0.05, fused=True).step()


def gather_statistics(model):
    model.train()(3 * image() + 1)
    model.eval()


def replace_data(model):
    for _ in range(2):  # The second may get the address of the original.
        model.second.weight.data = torch.randn(8, 8, 3, 3) / 8


CHANGES = {
    "load_state_dict": lambda model: model.load_state_dict(Block().state_dict()),
    "assignment": lambda model: model.load_state_dict(Block().state_dict(), assign=True),
    "SGD": lambda model: step(model, torch.optim.SGD),
    "fused Adam": lambda model: step(model, torch.optim.Adam, fused=True),
    "an optimiser that writes through data": lambda model: step(model, ThroughData),
    "a compiled fused step": compiled_step,
    "a fused step on aliases": step_on_aliases,
    "a part in place": lambda model: model.first.weight.detach()[0].zero_(),
    "a buffer in place": lambda model: model.norm.running_var.mul_(4),
    "statistics from training": gather_statistics,
    "new data": replace_data,
    "eps": lambda model: setattr(model.norm, "eps", 0.5),
    "memory format": lambda model: model.to(memory_format=torch.channels_last),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_the_weights_is_noticed(change):
    model, x = Block(), image()
    fast = compiled(model)
    check(fast, model, x)
    CHANGES[change](model)
    assert check(fast, model, x) == 1


def test_an_optimiser_may_hold_parameters_without_memory():
    model, x = Block(), image()
    fast = compiled(model)
    check(fast, model, x)
    others = [nn.LazyLinear(2).weight, torch.eye(2).to_sparse(), torch.ones(2, device="meta")]
    model(x).sum().backward()
    torch.optim.SGD([*others, *model.parameters()], lr=1e-3).step()
    assert check(fast, model, x) == 1


def test_statistics_in_the_rows_of_a_buffer_are_noticed():
    model, x = nn.Conv2d(8, 8, 1), image()
    model.register_buffer("rows", torch.ones(2, 8))

    def normed(x, training=False):
        return functional.batch_norm(model(x), model.rows[0], model.rows[1], training=training)

    fast = compiled(normed)
    check(fast, normed, x)
    normed(x, training=True)
    assert check(fast, normed, x) == 1


SIZED = {
    "pad": lambda x, n: functional.pad(x, (n, n)),
    "narrow": lambda x, n: x.narrow(2, 1, n),
    "interpolate": lambda x, n: functional.interpolate(x, size=(n, n)),
    "stride": lambda x, n: torch.conv2d(x, x.new_ones(8, 8, 1, 1), None, (n, n)),
}


@pytest.mark.parametrize("name", SIZED)
@pytest.mark.parametrize("number", [torch.tensor, np.int64])
def test_a_size_that_comes_as_a_tensor_may_change(name, number):
    layer, x = nn.Conv2d(8, 8, 1), image()

    def model(x, n):
        return layer(SIZED[name](layer(x), n))

    fast = compiled(model)
    with torch.no_grad():
        for n in map(number, (2, 3)):
            assert_close(fast(x, n), model(x, n))


def test_without_freezing_a_write_through_data_is_seen():
    model, x = Block(), image()
    fast = compiled(model, freeze=False)
    check(fast, model, x)
    for weight in model.parameters():
        weight.data.mul_(2)
    assert check(fast, model, x) == 2


def test_weights_without_versions_are_not_frozen():
    with torch.inference_mode():
        model, x = Block(), image()
        fast = compiled(model)
        check(fast, model, x)
        model.first.weight.mul_(2)
        assert check(fast, model, x) == 2


def test_a_kernel_that_is_an_argument_is_not_frozen():
    kernel, x = torch.randn(4, 8, 3, 3), image()
    fast = compiled(lambda x, kernel: functional.conv2d(x, kernel).relu())
    for _ in range(2):
        kernel.numpy()[0] += 1
        assert check(lambda x: fast(x, kernel), lambda x: torch.conv2d(x, kernel).relu(), x) == 1


def test_models_that_share_a_graph_keep_their_own_weights():
    models, x = [Block(), Block()], image()
    fast = [compiled(model) for model in models]
    for each, model in zip(fast, models):
        check(each, model, x)
    with torch.no_grad(), launches("auto") as seen:
        assert_close([each(x) for each in fast], [model(x) for model in models])
    assert len(seen) == 2


def test_packed_weights_are_freed_with_their_model():
    x, model = image(4, 256), Block(256)
    check(compiled(model), model, x)  # Dynamo may hold on to the model that it has traced.
    model = Block(256)
    tracemalloc.start()
    check(compiled(model), model, x)
    held, storage = (
        tracemalloc.get_traced_memory()[0],
        weakref.ref(model.first.bias.untyped_storage()),
    )
    del model
    gc.collect()
    freed = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert storage() is None and freed >= 2 * 256 * 256 * 9 * 4


def test_new_sizes_stay_on_the_kernels_and_leave_earlier_results_alone():
    model = Block()
    fast, inputs = compiled(model), [image(side) for side in (10, 7, 10, 12, 21, 7)]
    with torch.no_grad():
        assert_close([fast(x) for x in inputs], [model(x) for x in inputs])
    assert [check(fast, model, x) for x in inputs] == [1] * len(inputs)
    assert check(fast, model, image()[:0]) == 0


def test_a_number_that_changes_with_every_call_needs_no_new_plan():
    model, x = Block(), image()
    fast = compiled(lambda x, scale: model(x * (scale + 1)))
    with torch.no_grad(), launches("auto") as seen:
        for scale in (0.1, 0.2, 0.3, 0.4):
            assert_close(fast(x, scale), model(x * (scale + 1)))
    assert seen[-1] is seen[-2]


def test_callers_in_several_threads_get_their_own_results():
    model = Block(32)
    fast, inputs = compiled(model), [image(16 + i % 3, 32) for i in range(48)]
    for x in inputs[:2]:
        check(fast, model, x)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(torch.no_grad()(fast), inputs))
    assert_close(found, [model(x).detach() for x in inputs], rtol=1e-4, atol=1e-4)


def test_a_nan_spreads_no_further_under_winograd_s_algorithm():
    model, x = Block(64), image(48, 64)
    x[0, 0, 9, 9] = torch.nan
    assert check(compiled(model), model, x) == 1


def test_winograd_s_algorithm_can_be_kept_out():
    model, x = nn.Conv2d(64, 64, 3, bias=False), image(48, 64).round()
    model.weight.detach().mul_(100).round_()
    with torch.no_grad():  # Sums of small integers are exact in any order.
        assert not torch.equal(compiled(model)(x), model(x))
        assert torch.equal(compiled(model, algorithm="direct")(x), model(x))


def test_training_gives_the_same_gradients_and_statistics():
    model, x, results = Block().double().train(), image().double(), []
    for each, wrap in ((copy.deepcopy(model), lambda m: m), (model, compiled)):
        with launches() as seen:
            y = wrap(each)(x)
            y.square().sum().backward()
        results.append((y, [p.grad for p in each.parameters()], [*each.buffers()]))
    assert len(seen) >= 6
    assert_close(*results)


def test_a_frozen_backbone_is_not_packed_again_while_its_head_trains():
    backbone, head = Block().requires_grad_(False), nn.Linear(5, 2)
    fast, optimizer = compiled(nn.Sequential(backbone, head)), torch.optim.SGD(head.parameters())
    for _ in range(2):
        with launches("auto") as seen:
            fast(image()).sum().backward()
            optimizer.step()
    assert len(seen) == 1 and head.weight.grad is not None


class Tagged(torch.Tensor):
    pass


def test_autocast_subclasses_and_transforms_give_pytorch_s_results():
    model, x = Block(), image()
    with torch.autocast("cpu"):
        assert check(compiled(model), model, x) == 0
    with torch.no_grad():
        assert type(compiled(model)(x.as_subclass(Tagged))) is Tagged
    for function in (
        torch.vmap(lambda x: model(x[None])),
        torch.func.grad(lambda x: model(x).sum()),
    ):
        check(compiled(function), function, x)


def test_the_native_engine_keeps_the_kernels_out():
    model = Block()
    with tr.engine("native"):
        assert check(compiled(model), model, image()) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"frieze": False}}, "'frieze', which Transom does not know"),
        ({"options": {"freeze": "no"}}, "Pass True or False"),
        ({"options": {"algorithm": "fft"}}, "algorithm='fft'"),
        ({"mode": "max-autotune"}, "Transom has no modes"),
    ],
)
def test_a_wrong_setting_is_refused(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(Block(), backend="transom", **settings)(image())
