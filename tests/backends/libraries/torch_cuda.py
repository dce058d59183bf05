"""PyTorch on a real GPU."""

import torch

from tests.backends.libraries.torch import Torch

# The tolerances are those of float32.
torch.backends.cudnn.allow_tf32 = False


class TorchCuda(Torch):
    device = "cuda"

    def asarray(self, array):
        return super().asarray(array).to(self.device)

    def to_numpy(self, tensor):
        assert tensor.device.type == self.device
        return super().to_numpy(tensor.cpu())


LIBRARY = TorchCuda()
