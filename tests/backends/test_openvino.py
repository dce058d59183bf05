"""OpenVINO's nodes and dynamic shapes, on the real runtime. The shared suites cover static ones."""

import numpy as np
import openvino as ov
import openvino.opset14 as ops
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import transom as tr
from tests import cases, reference
from tests.backends.calls import LAST, as_function, check, make
from tests.backends.graph_calls import TYPICAL, WINDOWED, open_shapes, with_window
from tests.backends.libraries.openvino import LIBRARY, build, compiled


def model_of(case, shapes=None):
    shapes = shapes or [array.shape for array in case.arrays]
    return build(as_function(case), shapes, [array.dtype for array in case.arrays])


@pytest.mark.parametrize("op", cases.OPS)
def test_one_model_serves_every_batch_and_size(op):
    calls = [TYPICAL[op](2, 7, 6), TYPICAL[op](3, 4, 9)]
    run = compiled(model_of(calls[0], open_shapes(calls[0])))
    for case in calls:
        case.check(run(*case.arrays))


@pytest.mark.parametrize("op", cases.OPS)
def test_a_dynamic_batch_leaves_the_other_sizes_known(op):
    calls = [TYPICAL[op](batch, 7, 6) for batch in (1, 3)]
    shapes = [
        (None, *a.shape[1:]) if a.shape != b.shape else a.shape
        for a, b in zip(calls[0].arrays, calls[1].arrays)
    ]
    model = model_of(calls[0], shapes)
    assert list(model.output(0).partial_shape)[1:] == list(calls[0].expected[0].shape[1:])
    run = compiled(model)
    for case in calls:
        case.check(run(*case.arrays))


@pytest.mark.parametrize("op", cases.OPS)
def test_generated_calls_with_unknown_sizes(op):
    for seed in range(300, 303):
        case = cases.generate(op, seed)
        case.check(compiled(model_of(case, open_shapes(case)))(*case.arrays))


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8", "float16", "float64"])
@pytest.mark.parametrize("op", cases.OPS)
def test_results_are_declared_in_the_dtype_of_the_contract(op, dtype):
    case = cases.generate(op, 7, dtype=dtype, ranks=(1,))
    declared = [output.element_type.to_dtype() for output in model_of(case).outputs]
    assert declared == [array.dtype for array in case.expected]


@pytest.mark.parametrize(
    ("node", "case"),
    [
        ("Convolution", make("conv", (2, 7, 8, 4), [3, 2, 4, 3], dilation=2, bias=[3], **LAST)),
        ("GroupConvolution", make("conv", (2, 9, 4), [3, 2, 6], layout="NWC", groups=2)),
        (
            "ConvolutionBackpropData",
            make("conv_transpose", (2, 3, 4, 2), [3, 3, 3, 2], stride=2, **LAST),
        ),
        (
            "GroupConvolutionBackpropData",
            make(
                "conv_transpose",
                (1, 3, 4),
                [2, 3, 4],
                layout="NWC",
                stride=3,
                groups=2,
                output_size=9,
            ),
        ),
        ("MaxPool", make("max_pool", (2, 4, 5, 4, 2), 2, layout="NDHWC", padding="same")),
        ("AvgPool", make("avg_pool", (2, 7, 8, 4), 3, stride=2, count_padding=True, **LAST)),
    ],
)
def test_native_nodes_are_used_where_they_are_right(node, case):
    assert node in [op.get_type_name() for op in model_of(case).get_ops()]
    check(LIBRARY, case)


@pytest.mark.parametrize("op", ["conv", "conv_kernel_grad"])
def test_a_large_window_goes_row_by_row(op):
    others = [[11, 10, 2, 6]] if op == "conv" else [[2, 3, 4, 6], (11, 10)]
    case = make(op, (2, 6, 7, 4), *others, groups=2, stride=2, **LAST)
    check(LIBRARY, case.map(lambda array: array.astype("int32")))


def test_outputs_serve_as_well_as_nodes():
    def function(x):
        halves = ops.split(x, 0, 2)
        with pytest.raises(ValueError, match=r"2 outputs.*x\.output\(0\)"):
            tr.patches(halves, 2, layout="W")
        return tr.conv(halves.output(0), halves.output(1), layout="W"), tr.max_pool(
            halves.output(1), 1, layout="W"
        )

    product, same = LIBRARY.run(function, np.array([1, 2, 3, 4], "float32"))
    assert (product.tolist(), same.tolist()) == ([11], [3, 4])


def test_output_size_may_come_from_shape_of():
    def restored(module, x, size):
        cut = module.patches(x, 3, stride=2, **LAST)
        return module.fold(cut, 3, stride=2, output_size=size, reduce="mean", **LAST)

    def function(x):
        return restored(tr, x, ops.gather(ops.shape_of(x), [1, 2], 0))

    (x,) = make("patches", (2, 7, 6, 2)).arrays
    (result,) = compiled(build(function, [[None, None, None, 2]], ["float32"]))(x)
    assert_allclose(result, restored(reference, x, (7, 6)), rtol=1e-6)


def test_bins_are_exact_where_float32_is_not():
    size, count = 48_001, 997  # Their product is above 2**24.
    run = compiled(build(lambda x: tr.adaptive_max_pool(x, count, layout="W"), [[None]], ["f"]))
    (last,) = run(np.arange(size, dtype="float32"))
    assert_array_equal(last, [-(-(i + 1) * size // count) - 1 for i in range(count)])


@pytest.mark.parametrize("op", WINDOWED)
def test_a_graph_grows_with_neither_the_image_nor_the_taps(op):
    small, large = [len(model_of(with_window(op, size, 31)).get_ops()) for size in (40, 90)]
    assert small == large
    assert small < 50 * 31  # A few for each row of taps. One tap's slice alone takes several.


def test_nodes_that_cannot_serve_are_refused():
    with pytest.raises(ValueError, match="unknown number of axes"):
        tr.patches(ops.parameter(ov.PartialShape.dynamic(), np.float32), 2, layout="W")
    with pytest.raises(TypeError, match="OpenVINO has no dtype complex128"):
        tr.conv(ops.parameter([4], np.float32), np.ones(2, complex), layout="W")
