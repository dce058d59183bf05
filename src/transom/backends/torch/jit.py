"""Sizes under `torch.jit.trace`, which the older ONNX exporter and OpenVINO's converter use.

The tracer gives sizes as tensors, and takes integers for constants. Planning needs integers, so a
trace holds for the traced sizes alone, except along the first axis: that is usually the batch.
"""

from collections.abc import Sequence

from torch import Tensor

from transom.geometry.sizes import Shape, Size


class _Leading(int):
    """A size, or a multiple of it, that remembers the tensor which the tracer gave for it."""

    tensor: Tensor

    def __new__(cls, value: int, tensor: Tensor) -> "_Leading":
        size = super().__new__(cls, value)
        size.tensor = tensor
        return size

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, int):
            return NotImplemented
        if type(other) is int and other == 1:
            return self
        return _Leading(int(self) * int(other), self.tensor * recorded([other])[0])

    __rmul__ = __mul__


def shape(x: Tensor) -> Shape:
    sizes: list[Size] = list(x.shape)
    return tuple([int(size) if i else _Leading(int(size), size) for i, size in enumerate(sizes)])


def recorded(sizes: Sequence[Size]) -> list[Size]:
    """Sizes as PyTorch must be given them for the trace to follow the first axis."""
    return [size.tensor if isinstance(size, _Leading) else size for size in sizes]
