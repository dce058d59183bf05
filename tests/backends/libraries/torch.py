import numpy as np
import torch

from tests.backends.libraries.base import Library


class Torch(Library):
    dtypes = (*Library.dtypes, "uint16", "uint32", "complex64")
    samples = 50

    def asarray(self, array):
        return torch.from_numpy(np.array(array, order="C"))

    def to_numpy(self, tensor):
        assert type(tensor) is torch.Tensor
        return tensor.detach().numpy()

    def gradients(self, function, arrays, cotangent):
        tensors = [self.asarray(array).requires_grad_() for array in arrays]
        gradients = torch.autograd.grad(function(*tensors), tensors, self.asarray(cotangent))
        return [self.to_numpy(gradient) for gradient in gradients]


LIBRARY = Torch()
