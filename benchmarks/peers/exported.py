"""A whole PyTorch model, exported to ONNX, in the runtimes that people export it for."""

import io
import warnings

import openvino
import torch

from .. import THREADS
from ..networks import logits
from ..rows import Runner
from .onnx_runtime import session


class _Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return logits(self.model(x))


def runtimes(model: torch.nn.Module, x: torch.Tensor) -> dict[str, Runner]:
    file, given, core = io.BytesIO(), x.numpy(), openvino.Core()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That the export is for one size only.
        torch.onnx.export(_Logits(model).eval(), (x,), file, input_names=["x"], dynamo=False)
    onnx = session(file.getvalue())
    # OpenVINO would compute in bfloat16 where the CPU has that.
    settings = {"INFERENCE_NUM_THREADS": THREADS, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(file.getvalue()), "CPU", settings)
    request = compiled.create_infer_request()
    return {
        "ONNX Runtime": Runner(lambda: onnx.run(None, {"x": given})[0]),
        "OpenVINO": Runner(lambda: request.infer([given], share_inputs=True)[0]),
    }
