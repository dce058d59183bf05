"""PyTorch on the Triton kernels: on a GPU, or with TRITON_INTERPRET=1 on CPU tensors."""

from contextlib import nullcontext

import triton

from tests.backends.libraries.torch_cuda import TorchCuda
from tests.backends.libraries.torch_device import off_cpu
from tests.backends.libraries.torch_kernels import TorchKernels

INTERPRETED = triton.knobs.runtime.interpret


def on_gpu():
    return off_cpu() if INTERPRETED else nullcontext()


class TorchTriton(TorchKernels, TorchCuda):
    device = "cpu" if INTERPRETED else "cuda"
    samples = 24

    def run(self, function, *arrays):
        with on_gpu():
            return super().run(function, *arrays)

    def gradients(self, function, arrays, cotangent):
        with on_gpu():
            return super().gradients(function, arrays, cotangent)


LIBRARY = TorchTriton()
