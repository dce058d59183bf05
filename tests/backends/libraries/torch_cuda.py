"""PyTorch on a real GPU."""

import torch

from tests.backends.libraries.torch import Torch

if torch.cuda.is_available():
    torch.backends.cudnn.allow_tf32 = False  # The tolerances are those of float32.


class TorchCuda(Torch):
    device = "cuda"

    def asarray(self, array):
        return super().asarray(array).to(self.device)

    def to_numpy(self, tensor):
        assert tensor.device.type == self.device
        return super().to_numpy(tensor.cpu())


LIBRARY = TorchCuda()
