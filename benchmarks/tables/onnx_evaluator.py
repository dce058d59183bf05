"""ONNX's reference evaluator with Transom's operators, beside the same evaluator without them."""

from functools import partial

import numpy as np

from ..rows import Contest, Runner, compare, normal

#: An operator, its inputs after the first, and its attributes.
Node = tuple[str, list[np.ndarray], dict]


def evaluate(x: np.ndarray, nodes: list[Node]) -> Contest:
    """Set up a model that runs `nodes` one after another."""
    from onnx import TensorProto, helper, numpy_helper
    from onnx.reference import ReferenceEvaluator

    from transom.compat.onnx import OPERATORS

    steps, constants = [], []
    for i, (operator, arrays, attributes) in enumerate(nodes):
        names = [f"constant{i}_{j}" for j in range(len(arrays))]
        constants += map(numpy_helper.from_array, arrays, names)
        steps.append(helper.make_node(operator, [f"x{i}", *names], [f"x{i + 1}"], **attributes))
    first, last = [
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, None) for i in (0, len(nodes))
    ]
    graph = helper.make_graph(steps, "benchmark", [first], [last], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)])

    def runner(new_ops: list[type] | None) -> Runner:
        evaluator = ReferenceEvaluator(model, new_ops=new_ops)
        return Runner(lambda: evaluator.run(None, {"x0": x})[0])

    return Contest(runner(OPERATORS), {"onnx.reference": runner(None)})


def single(
    operator: str, shape: tuple[int, ...], *kernels: tuple[int, ...], **attributes
) -> Contest:
    return evaluate(normal(*shape), [(operator, [normal(*k) for k in kernels], attributes)])


def col2im(channels: int, side: int) -> Contest:
    shapes = [np.array([side, side]), np.array([3, 3])]
    return evaluate(normal(1, channels * 9, side**2), [("Col2Im", shapes, {"pads": [1] * 4})])


def network(side: int) -> Contest:
    """Two blocks of convolution, ReLU and max pooling, then a global mean."""
    nodes: list[Node] = []
    for inputs, outputs in ((3, 16), (16, 32)):
        nodes.append(("Conv", [normal(outputs, inputs, 3, 3), normal(outputs)], {"pads": [1] * 4}))
        nodes += [("Relu", [], {}), ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]})]
    return evaluate(normal(1, 3, side, side), [*nodes, ("GlobalAveragePool", [], {})])


MAPS = (1, 16, 28, 28)
HALVING = {"strides": [2, 2], "pads": [1] * 4}
pool = partial(single, kernel_shape=[3, 3], **HALVING)

ROWS = [
    compare(
        "Conv 3x3, 1x64x56x56 to 64",
        None,
        single,
        "Conv",
        (1, 64, 56, 56),
        (64, 64, 3, 3),
        pads=[1] * 4,
    ),
    compare(
        "ConvTranspose 4x4, stride 2, 1x16x14x14 to 4",
        None,
        single,
        "ConvTranspose",
        (1, 16, 14, 14),
        (16, 4, 4, 4),
        **HALVING,
    ),
    compare("MaxPool 3x3, stride 2, 1x16x28x28", None, pool, "MaxPool", MAPS),
    compare("AveragePool 3x3, stride 2, 1x16x28x28", None, pool, "AveragePool", MAPS),
    compare("Col2Im 3x3, to 1x4x28x28", None, col2im, 4, 28),
    compare("GlobalAveragePool, 1x512x7x7", None, single, "GlobalAveragePool", (1, 512, 7, 7)),
    compare("a two-block network, 1x3x32x32", None, network, 32),
]
