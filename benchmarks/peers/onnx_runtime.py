"""ONNX Runtime on a graph of one node, whose kernel it packs ahead of time."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from .. import THREADS
from ..rows import Runner


def session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def conv(
    x: np.ndarray, kernel: np.ndarray, *, stride: int, padding: int, groups: int
) -> dict[str, Runner]:
    rank = x.ndim - 2
    given = np.ascontiguousarray(np.moveaxis(x, -1, 1))
    weights = np.ascontiguousarray(np.moveaxis(kernel, (-1, -2), (0, 1)))
    node = helper.make_node(
        "Conv", ["x", "w"], ["y"], strides=[stride] * rank, pads=[padding] * 2 * rank, group=groups
    )
    graph = helper.make_graph(
        [node],
        "conv",
        inputs=[helper.make_tensor_value_info("x", TensorProto.FLOAT, given.shape)],
        outputs=[helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * x.ndim)],
        initializer=[numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    loaded = session(model.SerializeToString())
    runner = Runner(lambda: loaded.run(None, {"x": given})[0], lambda y: np.moveaxis(y, 1, -1))
    return {"ONNX Runtime": runner}
