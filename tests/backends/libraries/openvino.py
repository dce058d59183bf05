import numpy as np
import openvino as ov
import openvino.opset14 as ops

from tests.backends.libraries.base import Library
from tests.cases import results

CORE = ov.Core()
# Some processors would otherwise compute in bfloat16.
SETTINGS = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}


def build(function, shapes, dtypes):
    """Return the model of `function` for inputs whose sizes may be `None`."""
    parameters = [
        ops.parameter([-1 if size is None else size for size in shape], np.dtype(dtype))
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    nodes = results(function(*parameters))
    assert all(isinstance(node, ov.Node) for node in nodes)
    return ov.Model(list(nodes), parameters)


def compiled(model):
    """Return the function of NumPy arrays that runs the model on the CPU."""
    runner = CORE.compile_model(model, "CPU", SETTINGS)
    return lambda *arrays: runner([np.array(array, order="C") for array in arrays]).to_tuple()


class OpenVino(Library):
    # The runtime computes 64-bit types in 32 bits, so that is all there is to compare.
    dtypes = ("bool", "uint8", "int8", "int32", "float16", "float32")
    samples = 8

    def to_numpy(self, tensor):
        return tensor.astype(self.narrowed(tensor.dtype.name))

    def run(self, function, *arrays):
        model = build(function, [a.shape for a in arrays], [a.dtype for a in arrays])
        return tuple(map(self.to_numpy, compiled(model)(*arrays)))


LIBRARY = OpenVino()
