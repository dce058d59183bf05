"""PyTorch as it runs on an accelerator: those choices of operation, made on CPU tensors."""

from unittest.mock import patch

from tests.backends.libraries.torch import Torch
from transom.backends.torch import context


def off_cpu(platform="cuda"):
    return patch.object(context, "platform_of", lambda x: platform)


class TorchDevice(Torch):
    # On a CPU, the native operations that are trusted with half precision do not all deserve it.
    dtypes = tuple(name for name in Torch.dtypes if name != "float16")
    samples = 24

    def run(self, function, *arrays):
        with off_cpu():
            return super().run(function, *arrays)

    def gradients(self, function, arrays, cotangent):
        with off_cpu():
            return super().gradients(function, arrays, cotangent)


LIBRARY = TorchDevice()
