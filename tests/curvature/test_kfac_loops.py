"""`KFAC` in the training loops that people write. Each must match the plainest one."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import transom as tr
from tests.curvature import replica
from tests.curvature.training import backward, batch, network, normal, seeded, train
from transom.curvature.torch import KFAC

SETTINGS = {"lr": 0.05, "decompose_every": 2}
assert_equal = partial(assert_close, rtol=0, atol=0)


def trained(model, steps=3, **settings):
    return train(model, KFAC(model, **SETTINGS | settings), range(steps))


def accumulating(model, optimizer, x, labels):
    optimizer.zero_grad()
    backward(model, x[:3], labels[:3], 3 / 8)
    backward(model, x[:0], labels[:0])
    backward(model, x[3:], labels[3:], 5 / 8)
    optimizer.step()


def evaluating(model, optimizer, x, labels):
    def evaluate():
        other = normal(5, 2, 4, 4).requires_grad_()
        with torch.inference_mode():
            model(other)
        model(other)
        torch.autograd.grad(model(other).sum(), other)

    evaluate()
    optimizer.zero_grad()
    evaluate()
    backward(model, x, labels)
    evaluate()
    optimizer.step()


def discarding(model, optimizer, x, labels):
    for reset in (model.zero_grad, partial(optimizer.zero_grad, set_to_none=False)):
        backward(model, *batch(9))
        reset()
    backward(model, *batch(8))
    model.zero_grad()
    backward(model, x, labels)
    optimizer.step()


def zeroing_late_in_eval_mode(model, optimizer, x, labels):
    loss = nn.functional.cross_entropy(model.eval()(x), labels)
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()


def with_a_closure(model, optimizer, x, labels):
    optimizer.zero_grad()
    assert optimizer.step(lambda: backward(model, x, labels) or "the loss") == "the loss"


def checkpointing(model, optimizer, x, labels, reentrant=False):
    optimizer.zero_grad()
    y = checkpoint(model, x.requires_grad_(), use_reentrant=reentrant)
    nn.functional.cross_entropy(y, labels).backward()
    optimizer.step()


def checkpointing_reentrantly(*arguments):
    checkpointing(*arguments, reentrant=True)


def compiled(model, optimizer, x, labels):
    optimizer.zero_grad()
    backward(torch.compile(model, backend="aot_eager"), x, labels)
    optimizer.step()


def accelerated(model, optimizer, x, labels):
    with tr.engine("kernels"):
        with_a_closure(tr.accelerate(model), optimizer, x, labels)


def scaling(model, optimizer, x, labels):
    scaler = torch.amp.GradScaler("cpu")
    for overflow in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale(nn.functional.cross_entropy(model(x), labels) * overflow).backward()
        scaler.step(optimizer)
        scaler.update()


@pytest.mark.parametrize(
    "loop",
    [
        *(accumulating, evaluating, discarding, zeroing_late_in_eval_mode, with_a_closure),
        *(checkpointing, checkpointing_reentrantly, compiled, accelerated, scaling),
    ],
)
def test_a_loop_takes_the_usual_steps(loop):
    model = network()
    optimizer = KFAC(model, **SETTINGS)
    for seed in range(3):
        loop(model, optimizer, *batch(seed))
    assert_close(model.state_dict(), trained(network()))


def test_gradients_that_were_unscaled_beforehand_are_refused():
    model, scaler = network(), torch.amp.GradScaler("cpu")
    optimizer = KFAC(model, 0.1)
    scaler.scale(model(batch(0)[0]).mean()).backward()
    scaler.unscale_(optimizer)
    with pytest.raises(ValueError, match="unscale_ was called"):
        scaler.step(optimizer)


class Residual(nn.Module):
    def __init__(self, layer, in_place):
        super().__init__()
        self.layer, self.in_place = layer, in_place

    def forward(self, x):
        x = x * 1
        return x.add_(self.layer(x)) if self.in_place else x + self.layer(x)


def test_activations_and_inputs_may_be_changed_in_place():
    def build(in_place):
        reflecting = nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect")
        layers = Residual(reflecting, in_place), nn.Conv2d(2, 4, 3, padding=1), nn.ReLU(in_place)
        dense = nn.Flatten(2), nn.Linear(16, 3), nn.ReLU(in_place), nn.Flatten()
        return seeded(nn.Sequential(*layers, *dense))

    assert_close(trained(build(True)), trained(build(False)))


def test_a_module_called_twice_has_the_factors_of_twice_the_positions():
    x = normal(5, 2, 4)
    states = []
    for call in (lambda f: f(x), lambda f: torch.stack([f(x[:, 0]), f(x[:, 1])], 1)):
        layer = seeded(nn.Linear(4, 3))
        optimizer = KFAC(layer, 0.1)
        call(layer).sum(1).tanh().mean().backward()
        optimizer.step()
        states.append(optimizer.state[layer.weight])
    for key in ("input_factor", "output_factor", "momentum_buffer", "examples"):
        assert_close(states[0][key], states[1][key])


def test_a_frozen_bias_is_as_none_and_frozen_layers_can_thaw():
    model, twin = network(), network()
    twin[0].bias = None
    model[0].bias.requires_grad_(False).zero_()
    for each in (model, twin):
        each[4].requires_grad_(False)
    optimizer = KFAC(model, 0.05)
    assert_close(
        train(model, optimizer, range(3))["0.weight"], trained(twin, decompose_every=10)["0.weight"]
    )
    assert_equal(model[4].state_dict(), network()[4].state_dict())

    train(model.requires_grad_(), optimizer, [3])
    assert optimizer.state[model[0].weight]["input_values"].shape == (1, 19)
    assert optimizer.state[model[4].weight]["step"] == 1
    assert model[0].bias.all()


def test_under_autocast_the_factors_are_in_single_precision():
    states = []
    for enabled in (False, True):
        model = network().float()
        optimizer = KFAC(model, 0.05)
        with torch.autocast("cpu", enabled=enabled):
            train(model, optimizer, [0])
        states.append([optimizer.state[model[i].weight] for i in (0, 4)])
    for exact, rounded in zip(*states):
        for key in ("input_factor", "output_factor", "momentum_buffer"):
            assert rounded[key].dtype == torch.float32
            assert 0 <= (rounded[key] - exact[key]).norm() < 0.1 * exact[key].norm()


@pytest.mark.parametrize("spoiled", ["0.weight", "1.bias", "input"])
def test_what_is_not_finite_raises_and_changes_nothing(spoiled):
    model = network()
    optimizer = KFAC(model, **SETTINGS)
    train(model, optimizer, range(2))
    before = copy.deepcopy([model.state_dict(), optimizer.state_dict()["state"]])
    x, labels = batch(7)
    optimizer.zero_grad()
    if spoiled == "input":  # Its square overflows, though the gradient does not.
        (model[0](x * 1e200).mean() * 1e-200).backward()
    else:
        backward(model, x, labels)
        model.get_parameter(spoiled).grad.view(-1)[1] = torch.nan
    what = "curvature" if spoiled == "input" else f"gradient of the parameter '{spoiled}'"
    with pytest.raises(ValueError, match=f"{what} .*holds NaN or infinity"):
        optimizer.step()
    assert_equal([model.state_dict(), optimizer.state_dict()["state"]], before)
    assert_equal(train(model, optimizer, [2]), trained(network()))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_saved_state_resumes_the_same_trajectory(dtype, tmp_path):
    model = network().to(dtype)
    optimizer = KFAC(model, 0.05, factor_every=2, decompose_every=4)
    torch.save([train(model, optimizer, range(3)), optimizer.state_dict()], tmp_path / "saved.pt")
    weights, state = torch.load(tmp_path / "saved.pt")
    twin = network().to(dtype)
    twin.load_state_dict(weights)
    resumed = KFAC(twin, 1.0)
    resumed.load_state_dict(state)
    assert_equal(train(twin, resumed, range(3, 9)), train(model, optimizer, range(3, 9)))


def test_later_steps_leave_a_state_dict_as_it_was():
    model = network()
    optimizer = KFAC(model, **SETTINGS)
    train(model, optimizer, [0])
    held = optimizer.state_dict()["state"]
    before = copy.deepcopy(held)
    train(model, optimizer, [1, 2])
    assert_equal(held, before)


def test_a_step_that_overflows_half_precision_raises():
    model = nn.Linear(2, 2, bias=False, dtype=torch.float16)
    optimizer, before = KFAC(model, 0.03, damping=0, kl_clip=None), model.weight.clone()
    model(torch.eye(2).half() / 1024).backward(torch.eye(2).half() / 1024)
    with pytest.raises(ValueError, match="preconditioned gradient of the parameter 'weight'"):
        optimizer.step()
    assert_equal(model.weight, before)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace", "ignore::torch.jit.TracerWarning")
def test_an_exported_graph_holds_nothing_of_the_optimizer():
    def operations():
        exported, traced = torch.export.export(model, (x,)), torch.jit.trace(model, x)
        return [n.target for n in exported.graph.nodes], len(list(traced.inlined_graph.nodes()))

    model, x = network(), batch(0)[0]
    plain = operations()
    optimizer = KFAC(model, **SETTINGS)
    train(model, optimizer, [0])
    assert operations() == plain


def test_a_state_of_version_1_resumes():
    """The file was written once, after steps 0 to 2, and must never be written again."""
    saved = torch.load(Path(__file__).parent / "data" / "kfac-1.pt")
    model = network()
    model.load_state_dict(saved["model"])
    optimizer = KFAC(model, 1.0)
    optimizer.load_state_dict(saved["optimizer"])
    assert_close(train(model, optimizer, range(3, 7)), saved["after step 6"])


def test_a_state_that_does_not_fit_is_refused():
    model, other = network(), network()
    other[4] = nn.Linear(16, 4).double()
    optimizer, foreign = KFAC(model, 0.05), KFAC(other, 0.1)
    train(other, foreign, [0])
    for state, message in [
        (foreign.state_dict(), r"\(4, 16\) for the parameter '4.weight', which needs \(3, 16\)"),
        (optimizer.state_dict() | {"version": 2}, "version 2, .* Upgrade Transom"),
        (torch.optim.SGD(model.parameters()).state_dict(), "no 'version'"),
        (KFAC(nn.Conv2d(2, 4, 3), 0.1).state_dict(), "doesn't match the size"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(state)
    assert not optimizer.state and optimizer.param_groups[0]["lr"] == 0.05


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(duplicate):
    model = network()
    optimizer = KFAC(model, **SETTINGS)
    train(model, optimizer, [0])
    alone, pair = duplicate(model), duplicate((model, optimizer))
    optimizer.register_step_pre_hook(lambda *_: backward(alone, *batch(9)))
    for each in ((model, optimizer), pair):
        assert_equal(train(*each, [1, 2]), trained(network()))


def test_the_hooks_go_with_the_optimizer():
    model = network()
    trained(model)
    gc.collect()
    assert not model[0]._forward_hooks and not model[0].weight._backward_hooks


@pytest.mark.skipif(sys.platform == "win32", reason="its loopback interface has no fixed name")
def test_two_replicas_stay_equal_and_take_the_steps_of_the_whole_batch(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command, root = [sys.executable, "-m", replica.__name__], Path(__file__).parents[2]
    processes = [
        subprocess.Popen([*command, rank, tmp_path], cwd=root, env=os.environ | loopback)
        for rank in "01"
    ]
    assert [process.wait() for process in processes] == [0, 0]
    first, second = [torch.load(tmp_path / f"{rank}.pt") for rank in "01"]
    assert_equal(first, second)
    assert_close(first, [trained(network(), replica.STEPS, **replica.SETTINGS)] * 2)
