"""`compat.onnx` against ONNX's node cases and ONNX Runtime."""

from importlib import import_module

import numpy as np
import pytest
from onnx.backend.test.case import node
from onnx.reference import ReferenceEvaluator

from tests.libraries import each_library
from tests.porting.real import onnx as real
from tests.porting.sweep import OPERATIONS, Draw, assert_same, calls
from transom.compat import onnx as compat

#: Its expected values count the overhang of `ceil_mode`, which ONNX Runtime does not.
WRONG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def evaluate(model, feeds):
    evaluator = ReferenceEvaluator(model, new_ops=compat.OPERATORS)
    assert all(type(operator) in compat.OPERATORS for operator in evaluator.rt_nodes_)
    return evaluator.run(None, feeds)


@pytest.mark.parametrize("name", [name for name in compat.__all__ if name != "OPERATORS"])
def test_the_node_cases_of_onnx(name):
    # Importing an operator's module builds its cases; collecting all of ONNX's takes a minute.
    import_module(f"{node.__name__}.{name.lower()}")
    cases = [c for c in node._NodeTestCases if [n.op_type for n in c.model.graph.node] == [name]]
    assert cases
    for case in cases:
        ((inputs, expected),) = case.data_sets
        feeds = {value.name: array for value, array in zip(case.model.graph.input, inputs)}
        if case.name == WRONG:
            expected = real.onnxruntime.InferenceSession(_for_runtime(case.model)).run(None, feeds)
        for ours, theirs in zip(evaluate(case.model, feeds), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
            np.testing.assert_allclose(ours, theirs, case.rtol, case.atol, err_msg=case.name)


def _for_runtime(model):
    model.ir_version, model.opset_import[0].version = 10, 22
    return model.SerializeToString()


@each_library
@pytest.mark.parametrize("op", OPERATIONS[:4])
def test_sweep(lib, op):
    for call, expected in calls("onnx", op, 30):
        result = getattr(compat, real.name(call))(*map(lib.asarray, call.arrays), **call.settings)
        assert_same(lib.to_numpy(result), expected, call)


def check(*model, **options):
    expected = real.runtime(*model, **options)
    for ours, theirs in zip(evaluate(*real.model(*model, **options)), expected, strict=True):
        assert_same(ours, theirs, (model[0], model[1][0].shape, model[2]))
    return expected


def test_indices_lp_pool_and_unpool_sweep():
    for i, (call, maxima) in enumerate(calls("onnx", "max_pool", 30)):
        check("LpPool", [call.x], {**call.settings, "p": 1 + i % 3})
        if maxima.min() < -1e30:
            continue  # A window with no element has no index.
        check("MaxPool", [call.x], {**call.settings, "storage_order": 1}, outputs=2)
        pooled = check("MaxPool", [call.x], call.settings, outputs=2)
        unpooled = compat.MaxUnpool(
            *pooled, call.x.shape, kernel_shape=call.settings["kernel_shape"]
        )
        expected = np.zeros_like(call.x)
        expected.flat[pooled[1]] = pooled[0]
        assert_same(unpooled, expected, call)


@pytest.mark.parametrize("seed", range(8))
def test_col2im_bias_unpool_and_global_pools(seed):
    d = Draw(seed).start([2, 3])
    d.sizes = [n + 6 for n in d.sizes]
    x, pads = d.image(2, True), [*d.each(0, 2), *d.each(0, 2)]
    attributes = {"strides": d.stride, "dilations": d.dilation, "pads": pads}
    (y,) = check("Conv", [x, d.array(3, 2, *d.window), d.array(3)], attributes)
    check("ConvTranspose", [y, d.array(3, 2, *d.window), d.array(2)], attributes)
    columns = d.array(2, 2 * np.prod(d.window), y[0, 0].size)
    folding = "Col2Im", [columns, np.array(d.sizes), np.array(d.window)]
    if d.rank == 2 or max(d.dilation) == 1:  # Else ONNX Runtime leaves channels at zero.
        check(*folding, attributes)
    else:
        model, feeds = real.model(*folding, attributes)
        assert_same(evaluate(model, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0])
    tiling = {"kernel_shape": [2] * d.rank, "strides": [2] * d.rank}
    check("MaxUnpool", real.runtime("MaxPool", [x[..., :2, :2].repeat(2, 2)], tiling, 2), tiling)
    for name in ("GlobalAveragePool", "GlobalMaxPool"):
        check(name, [x], {})
    norms = (abs(x) ** 3).sum(tuple(range(2, x.ndim)), keepdims=True) ** (1 / 3)
    assert_same(compat.GlobalLpPool(x, p=3), norms)


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"pads": [1]}, "low padding of every axis"),
        ({"pads": [1, 1], "auto_pad": "VALID"}, "cannot go with"),
        ({"auto_pad": "SAME"}, "auto_pad='SAME'"),
        ({"kernel_shape": [3]}, "kernel_shape"),
    ],
)
def test_refusals(attributes, words):
    with pytest.raises(ValueError, match=words):
        compat.Conv(np.ones((1, 1, 4)), np.ones((1, 1, 2)), **attributes)


@pytest.mark.parametrize("order", [0, 1])
def test_an_empty_window_has_the_index_minus_one(order):
    settings = {"kernel_shape": [2], "pads": [2, 0], "storage_order": order}
    _, places = compat.MaxPool(np.arange(6.0).reshape(1, 2, 3), **settings, return_indices=True)
    assert places.tolist() == [[[-1, 0, 1, 2], [-1, 3, 4, 5]]]
