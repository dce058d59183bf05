"""Tensors on a GPU as the operands of the Triton kernels, with nothing recorded for autograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from transom.backends.torch.bridge import TorchBridge, as_operand, forms_of, result_layout
from transom.backends.torch.context import DTYPES, is_ordinary
from transom.geometry.sizes import Shape
from transom.kernels import Prepared
from transom.kernels.triton import gram, schedule, support
from transom.lowering.padding import pad_image
from transom.spec.cache import recall
from transom.spec.call import Call
from transom.spec.engines import KERNELS
from transom.spec.operations import SCATTER_ADD


class GpuBridge(TorchBridge):
    """For calls on one device."""

    converts = on_cpu = False

    def __init__(self, channels_last_ndim: int, device: torch.device) -> None:
        super().__init__(channels_last_ndim)
        self._device = device

    def empty(self, like: Tensor, shape: Sequence[int], dtype: str | None = None) -> Tensor:
        own = like.dtype if dtype is None else DTYPES[dtype]
        return like.new_empty_strided(shape, recall(self.strides, shape), dtype=own)

    def prepare(self, call: Call, operands: Sequence[Any], shape: Shape, *_: Any) -> Prepared:
        executable = recall(_OnDevice, self._device, schedule.schedule, call, operands[0], False)
        return Prepared(self, executable, shape, call, (), (), None)


class _OnDevice:
    """An executable with the workspace, the device and the stream that PyTorch gives it."""

    def __init__(self, device: torch.device, schedule: Callable[..., Any], *arguments: Any) -> None:
        from transom.kernels.triton.executable import Executable

        self._device, self._index = device, -1 if device.index is None else device.index
        self._executable = Executable(partial(schedule, *arguments), self._index)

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
    x, *extra = [each for each in tensors if each is not None]
    if call.op is SCATTER_ADD:
        x, extra[0] = _with_equal_strides(x, extra[0])
    source = as_operand(x.dtype, x.stride(), forms_of(call)[0], call)
    executable = recall(_OnDevice, x.device, schedule.schedule, call, source, bool(extra))
    layout = recall(result_layout, call)
    dtype = DTYPES[call.result_dtype] if call.result_dtype else x.dtype
    results = [x.new_empty_strided(*layout, dtype=dtype)]
    if call.return_indices:
        results.append(x.new_empty_strided(*layout, dtype=torch.int64))
    executable.launch(None, [each.data_ptr() for each in (x, *results, *extra)])
    return tuple(results) if call.return_indices else results[0]


def _with_equal_strides(x: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    if x.stride() != indices.stride():
        x = torch.empty_like(indices, dtype=x.dtype).copy_(x)
    return x, indices if x.stride() == indices.stride() else indices.clone()


def patch_products(b: Any, call: Call, x: Tensor) -> Tensor | None:
    """`Steps.patch_products`, on a copy that is padded and channels-last."""
    context = b.context
    if b.engine != KERNELS or context.platform != "cuda" or context.tracked:
        return None
    if not is_ordinary([x], cpu=False) or support.unsupported_products(call, b.dtype(x)):
        return None
    x = pad_image(b, call, x).contiguous()
    executable, shape = recall(_prepare_products, call, x.dtype, x.stride(), x.device)
    parts = x.new_empty(shape, dtype=torch.float32)
    executable.launch(None, [x.data_ptr(), parts.data_ptr()])
    return parts[0] if len(parts) == 1 else parts.sum(0)


def _prepare_products(
    call: Call, dtype: torch.dtype, strides: Sequence[int], device: torch.device
) -> tuple[_OnDevice, Shape]:
    source = as_operand(dtype, strides, None, call)
    shape = gram.result_shape(call, dtype.itemsize)
    return _OnDevice(device, gram.schedule, call.prepadded(), source), shape
