"""PyTorch on Transom's kernels, however small the call."""

import transom as tr
from tests.backends.libraries.torch import Torch


class TorchKernels(Torch):
    def run(self, function, *arrays):
        with tr.engine("kernels"):
            return super().run(function, *arrays)

    def gradients(self, function, arrays, cotangent):
        # The backward pass runs outside the engine, and must follow its forward.
        def forward(*tensors):
            with tr.engine("kernels"):
                return function(*tensors)

        return super().gradients(forward, arrays, cotangent)


LIBRARY = TorchKernels()
