"""The PyTorch layers, against the reference and against PyTorch's own."""

import copy
import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import transom as tr
from tests.layers import runtimes, zoo
from transom.layers import torch as layers

STORED = Path(__file__).with_name("layers-0.1.pt")
EXPORTED = [*zoo.DEPLOYED, *zoo.OPEN, *zoo.OPEN_BEYOND_LITERT, *zoo.OPEN_PAD_MODES]


class Parallel(nn.ModuleList):
    """Gives each layer its own input."""

    def forward(self, *inputs):
        return zoo.outputs([layer(x) for layer, x in zip(self, inputs)])


def parallel(entries):
    torch.manual_seed(0)
    return Parallel([entry.build(layers) for entry in entries]).eval()


def tensors(entries, batch):
    return tuple(map(torch.from_numpy, zoo.inputs(entries, batch).values()))


def weights(model):
    return [[p.detach().numpy() for p in layer.parameters()] for layer in model]


@torch.no_grad()
def check(entries, model, run=None, batch=2):
    named = (run or model)(*tensors(entries, batch))
    zoo.check(entries, named, batch, weights(model), "torch")


def test_layers_match_the_reference():
    check(zoo.VARIED, parallel(zoo.VARIED))


def test_four_spatial_axes():
    entry = zoo.entry("Conv", (2, 1, 2, 2), (2, 3, 2, 3, 3), 2, 3, layout="NC*")
    check([entry], parallel([entry]))


@pytest.mark.parametrize(("name", "op"), zoo.OPS.items())
def test_constructors_take_their_operations_arguments(name, op):
    own = inspect.signature(getattr(layers, name)).parameters
    for parameter in inspect.signature(getattr(tr, op)).parameters.values():
        if parameter.name not in ("x", "patches", "kernel", "bias"):
            assert own[parameter.name].default == parameter.default
            assert own[parameter.name].kind == parameter.kind


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("bias", [True, False])
def test_convolutions_start_as_pytorchs_and_load_its_checkpoints(name, rank, bias):
    window, settings = (3, 2, 4)[:rank], {"stride": 2, "padding": 1, "groups": 2, "bias": bias}
    torch.manual_seed(0)
    theirs = getattr(nn, f"{name}{rank}d")(4, 6, window, **settings)
    torch.manual_seed(0)
    ours = getattr(layers, name)(4, 6, window, layout="NC*", **settings)
    assert_close(ours.state_dict(), theirs.state_dict())

    last = getattr(layers, name)(4, 6, window, layout="N*C", **settings)
    last.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 4, *[5] * rank)
    y, expected = last(x.movedim(1, -1)).movedim(-1, 1), theirs(x)
    assert_close(y, expected)
    gradients = [
        torch.autograd.grad(z.square().sum(), [*m.parameters()])
        for z, m in [(y, last), (expected, theirs)]
    ]
    assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_another_kernel_layout_holds_the_same_draw():
    torch.manual_seed(0)
    theirs = nn.ConvTranspose2d(4, 6, (3, 2))
    torch.manual_seed(0)
    ours = layers.ConvTranspose(4, 6, (3, 2), layout="NCHW", kernel_layout="WHOI")
    assert_close(ours.weight, theirs.weight.permute(3, 2, 1, 0))
    assert_close(ours.bias, theirs.bias)


def test_a_layout_without_channels():
    layer, x = layers.Conv(1, 1, 2, layout="W", kernel_layout="W", bias=False), torch.arange(4.0)
    assert_close(layer(x), x[:-1] * layer.weight[0] + x[1:] * layer.weight[1])


def test_device_and_dtype():
    layer = nn.utils.skip_init(layers.Conv, 2, 3, 3, layout="NCW", dtype=torch.float64)
    assert layer.weight.dtype == layer.bias.dtype == torch.float64
    assert layers.Conv(2, 3, 3, layout="NCW", device="meta")(
        torch.empty(1, 2, 5, device="meta")
    ).shape == (1, 3, 3)


def test_output_size_may_come_with_the_call():
    layer, x = layers.ConvTranspose(1, 1, 3, layout="NCW", stride=2), torch.ones(1, 1, 3)
    assert [layer(x, output_size=8).shape[-1], layer(x).shape[-1]] == [8, 7]


def test_repr_rebuilds_the_layer():
    for layer in parallel(zoo.DEPLOYED):
        assert eval(repr(layer), vars(layers))._settings() == layer._settings()
    assert repr(layers.MaxPool([2, np.int64(3)], layout="NCHW")) == "MaxPool((2, 3), layout='NCHW')"
    assert repr(layers.Conv(1, 2, 3, layout="NCW", bias=False)).endswith("bias=False)")
    assert repr(layers.AvgPool(2, layout="W", quantize=torch.round)).endswith("quantize=round)")


def test_a_quantizing_module_is_a_submodule():
    layer = layers.AvgPool(2, layout="NCW", quantize=nn.Sequential(nn.PReLU(init=0.5)))
    assert list(layer.state_dict()) == ["quantize.0.weight"]
    assert layer(torch.full((1, 1, 2), -8.0)).item() == -2


def test_copies_and_pickles():
    model = parallel(zoo.BASIC)
    check(zoo.BASIC, model, copy.deepcopy(model))
    check(zoo.BASIC, model, pickle.loads(pickle.dumps(model)))


def test_layers_stored_by_an_earlier_release_load():
    with torch.serialization.safe_globals([getattr(layers, name) for name in layers.__all__]):
        stored = torch.load(STORED)
    model = parallel(zoo.BASIC)
    model.load_state_dict(stored["state_dict"])
    check(zoo.BASIC, model, Parallel(stored["layers"]))


def test_compile_makes_one_graph():
    model = parallel(zoo.BASIC)
    check(zoo.BASIC, model, torch.compile(model, fullgraph=True, backend="eager"))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: layers.Conv(2, 3, 3, layout="channels_first"), ValueError, r"window=\(3, 3\)"),
        (lambda: layers.Conv(0, 3, 3, layout="NCW"), ValueError, "in_channels=0"),
        (lambda: layers.Conv(4, 3, 3, layout="NCW", groups=2), ValueError, "the 3 output channels"),
        (lambda: layers.Conv(1, 3, 3, layout="NW"), ValueError, "no C axis"),
        (lambda: layers.Conv(1, 3, 3, layout="NCW", kernel_layout="NOIW"), ValueError, "holds one"),
        (lambda: layers.Conv(2, 3, 3, layout="NCW", kernel_layout="OW"), ValueError, "has no I"),
        (lambda: layers.Conv(1, 1, 3, layout="NCW", bias=torch.ones(1)), TypeError, "its own"),
        (lambda: layers.Conv(1, 1, 3, layout="NCW", algorithm="ntt"), ValueError, "'ntt'"),
        (
            lambda: layers.ConvTranspose(1, 1, 3, layout="NCW", padding="causal"),
            ValueError,
            "ahead",
        ),
        (lambda: layers.Patches((2, 2, 2), layout="NCHW"), ValueError, "has 3 entries"),
        (lambda: layers.Patches(2, layout="NC*", stride=0), ValueError, "stride=0"),
        (lambda: layers.Fold(2, layout="NCW", output_size=4, reduce="max"), ValueError, "'max'"),
        (lambda: layers.Fold(5, layout="NCW", output_size=4), ValueError, "axis W has 4"),
        (lambda: layers.AvgPool(2, layout="NCW", quantize=8), TypeError, "quantize=8"),
        (lambda: layers.MaxPool(2, layout="NCW", strides=2), TypeError, "MaxPool.*strides"),
        (lambda: layers.AdaptiveAvgPool(2.0, layout="NCW"), TypeError, "output_size=2.0"),
    ],
)
def test_the_constructor_refuses_bad_settings(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.fixture(scope="module")
def exported():
    model, batch = parallel(EXPORTED), torch.export.Dim("batch")
    axes = [
        {0: batch} | {i: torch.export.Dim.DYNAMIC for i, n in enumerate(e.shape, 1) if n is None}
        for e in EXPORTED
    ]
    shapes = {"inputs": tuple(axes)}
    return model, torch.export.export(model, tensors(EXPORTED, 2), dynamic_shapes=shapes)


def test_an_exported_program_takes_other_sizes(exported):
    model, program = exported
    check(EXPORTED, model, program.module(), batch=3)


def names(model, entries):
    return {
        "input_names": [*zoo.inputs(entries, 1)],
        "output_names": [*model(*tensors(entries, 1))],
    }


def check_onnx(entries, model, path):
    batches = {batch: zoo.inputs(entries, batch) for batch in (1, 3)}
    jobs = [(runtime, path, [*batches.values()]) for runtime in ("onnx_runtime", "openvino")]
    for results in runtimes.run(path.parent, jobs):
        for batch, named in zip(batches, results, strict=True):
            zoo.check(entries, named, batch, weights(model), "torch")


def test_onnx_runs_without_transom(exported, tmp_path):
    (model, program), path = exported, tmp_path / "model.onnx"
    torch.onnx.export(program, f=path, verbose=False, **names(model, EXPORTED))
    check_onnx(EXPORTED, model, path)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_onnx_from_the_torchscript_exporter_keeps_the_batch_open(tmp_path):
    model, path = parallel(zoo.VARIED), tmp_path / "model.onnx"
    options = names(model, zoo.VARIED)
    options["dynamic_axes"] = {name: {0: "batch"} for name in options["input_names"]}
    torch.onnx.export(model, tensors(zoo.VARIED, 2), path, dynamo=False, **options)
    check_onnx(zoo.VARIED, model, path)


def test_the_weights_of_a_fold_are_a_buffer_unless_they_are_a_parameter():
    settings, given = {"layout": "W", "output_size": 3}, torch.tensor([1.0, 2])
    fixed = layers.Fold(2, weights=given, **settings)
    learnt = layers.Fold(2, weights=torch.nn.Parameter(given.clone()), **settings)
    given.zero_()
    assert pickle.loads(pickle.dumps(fixed))(torch.ones(2, 2)).tolist() == [1, 3, 2]
    assert fixed.double().weights.dtype == torch.float64 and not fixed.state_dict()
    learnt(torch.ones(2, 2)).sum().backward()
    assert [weights.grad.tolist() for weights in learnt.parameters()] == [[2, 2]]
    with pytest.raises(ValueError, match=r"weights has shape \(2,\), but the window has \(3,\)"):
        layers.Fold(3, weights=given, **settings)
