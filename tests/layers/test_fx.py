"""Layers and operations under `torch.fx`, whose traces have no shapes."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import fx, nn
from torch.testing import assert_close

import transom as tr
from tests import cases, reference
from tests.layers import zoo
from transom.layers import torch as layers


@pytest.mark.parametrize("entry", [*zoo.BASIC, *zoo.OPEN_PAD_MODES], ids=lambda entry: entry.layer)
def test_a_layer_is_one_node_that_takes_any_size(entry):
    layer = entry.build(layers)
    traced = fx.symbolic_trace(nn.Sequential(layer))
    calls = [node.target for node in traced.graph.nodes if node.op.startswith("call")]
    assert calls == [getattr(tr, zoo.OPS[entry.layer])]
    weights = [p.detach().numpy() for p in layer.parameters()]
    for batch, model in (1, traced), (3, pickle.loads(pickle.dumps(traced))):
        x = entry.input(batch)
        results = [y.detach().numpy() for y in cases.results(model(torch.from_numpy(x)))]
        entry.check(results, x, weights, "torch")


def test_a_traced_model_trains_its_own_parameters():
    model = nn.Sequential(layers.Conv(2, 3, 3, layout="NCW"), layers.MaxPool(2, layout="NCW"))
    traced, x = fx.symbolic_trace(copy.deepcopy(model)), torch.randn(2, 2, 9)
    for each in model, traced:
        each(x).square().sum().backward()
    assert_close(*[{n: p.grad for n, p in each.named_parameters()} for each in (traced, model)])


def test_an_output_size_that_is_left_out_is_the_constructors():
    layer = layers.ConvTranspose(1, 1, 3, layout="NCW", stride=2, output_size=10)
    traced, x = fx.symbolic_trace(layer), torch.ones(1, 1, 4)
    assert (traced(x).shape[-1], traced(x, 9).shape[-1]) == (10, 9)


def test_functions_numpy_arrays_and_steps_stay_in_the_graph():
    kernel = np.float32([1, -2, 4])
    step = tr.prepare(tr.conv, kernel, layout="W", padding=1, activation="relu")

    def model(x):
        y = tr.conv(x, kernel, layout="W", stride=np.int64(2))
        y = tr.avg_pool(y, 2, layout="W", quantize=torch.round)
        return step(y, residual=y)

    x = np.arange(21, dtype="float32") ** 2 % 17
    y = np.round(reference.avg_pool(reference.conv(x, kernel, layout="W", stride=2), 2, layout="W"))
    expected = np.maximum(reference.conv(y, kernel, layout="W", padding=1) + y, 0)
    assert fx.symbolic_trace(model)(torch.from_numpy(x)).tolist() == expected.tolist()


def test_what_needs_shapes_says_so():
    with pytest.raises(TypeError, match=r"x is a torch\.fx Proxy"):
        fx.symbolic_trace(lambda x: tr.tiled(abs, x, 2, layout="W"))
