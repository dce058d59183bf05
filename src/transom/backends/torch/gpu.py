"""Tensors on a GPU as the operands of the Triton kernels, with nothing recorded for autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from transom.backends.torch.bridge import (
    TorchBridge,
    forms_of,
    is_tracked,
    result_layout,
    to_canonical,
)
from transom.backends.torch.context import DTYPES, is_ordinary
from transom.geometry.arguments import Shape
from transom.kernels import Operand, Prepared, Signature
from transom.spec.cache import recall
from transom.spec.call import Call


class GpuBridge(TorchBridge):
    """For calls on one device."""

    def __init__(self, channels_last_ndim: int, device: torch.device) -> None:
        super().__init__(channels_last_ndim)
        self._device = device

    def signatures(self, arrays: Sequence[Tensor]) -> tuple[Signature | None, ...] | None:
        if is_tracked(arrays) or not is_ordinary(arrays, cpu=False):
            return None
        return tuple([None if x is None else (x.dtype, tuple(x.shape), x.stride()) for x in arrays])

    def empty(self, like: Tensor, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        own = like.dtype if dtype is None else DTYPES[dtype]
        return like.new_empty_strided(shape, recall(self.strides, shape), dtype=own)

    def prepare(self, call: Call, operands: Sequence[Any], shape: Shape, *_: Any) -> Prepared:
        executable = recall(_OnDevice, call, operands[0], False, self._device)
        return Prepared(self, executable, shape, call, (), (), None)


class _OnDevice:
    """An executable with the workspace, the device and the stream that PyTorch gives it."""

    def __init__(self, call: Call, source: Operand, fills: bool, device: torch.device) -> None:
        from transom.kernels.triton.executable import Executable

        self._device, self._index = device, -1 if device.index is None else device.index
        self._executable = Executable(call, source, fills, self._index)
        self.layout = result_layout(call)

    def launch(self, team: None, pointers: Sequence[int]) -> None:
        """Run on the source, the result, and any indices or element for the padding."""
        size = self._executable.workspace
        # The allocator hands this memory out again only to later work on the same stream.
        workspace = torch.empty(size, dtype=torch.uint8, device=self._device) if size else None
        address = 0 if workspace is None else workspace.data_ptr()
        with torch.cuda.device(self._index):
            self._executable.launch([address, *pointers])


def launch(call: Call, tensors: Sequence[Any]) -> Any:
    """Run a kernel on ordinary tensors in PyTorch's order of axes. The results are no views."""
    x, *fill = [each for each in tensors if each is not None]
    strides = to_canonical(x, forms_of(call)[0], call).stride()
    source = TorchBridge(-1).operand((x.dtype, None, strides))
    executable = recall(_OnDevice, call, source, bool(fill), x.device)
    results = [x.new_empty_strided(*executable.layout)]
    if call.return_indices:
        results.append(x.new_empty_strided(*executable.layout, dtype=torch.int64))
    executable.launch(None, [each.data_ptr() for each in (x, *results, *fill)])
    return tuple(results) if call.return_indices else results[0]
