"""Tensors as memory: which of them overlap or can be written to, and their views in NumPy."""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from transom.backends.numpy import bridge
from transom.backends.torch.context import Context, is_dense
from transom.geometry.arguments import show
from transom.spec.backend import OVERLAP, overlaps_itself

#: A tensor on the memory of a NumPy array.
from_view = torch.from_numpy
#: From this size on, glibc maps new pages for each allocation, and never reuses freed ones.
_FRESH_BYTES = 32 << 20


def in_huge_pages(y: Tensor) -> Tensor:
    """Advise Linux on a new tensor as NumPy does on its arrays, or page faults outlast a kernel."""
    if y.nbytes >= _FRESH_BYTES and sys.platform == "linux":
        skipped = -y.data_ptr() % mmap.PAGESIZE
        start, size = ctypes.c_void_p(y.data_ptr() + skipped), ctypes.c_size_t(y.nbytes - skipped)
        ctypes.CDLL(None).madvise(start, size, mmap.MADV_HUGEPAGE)
    return y


def has_view(x: Tensor) -> bool:
    """Whether the backend's `to_numpy` gives the tensor's own memory, in its own dtype."""
    return x.is_cpu and x.dtype != torch.bfloat16


def lerp(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> None:
    """`old += (new - old) * share`, for finite values, in one pass and on all threads."""
    from_view(old).lerp_(from_view(new), from_view(share))


def add_product(old: np.ndarray, new: np.ndarray, weights: np.ndarray) -> None:
    """`old += new * weights`, likewise."""
    from_view(old).addcmul_(from_view(new), from_view(weights))


def overlap(x: Tensor, other: Any) -> bool:
    """Whether a tensor shares an element with another, or with a NumPy array, or may do so."""
    if isinstance(other, np.ndarray):
        return x.is_cpu and x.numel() > 0 and bridge.overlap(_addresses(x), other)
    if not isinstance(other, Tensor) or x.device != other.device or x.is_meta:
        return False
    # Not every accelerator has true addresses, but within one storage they all compare.
    if not x.is_cpu and x.untyped_storage().data_ptr() != other.untyped_storage().data_ptr():
        return False
    return x.numel() * other.numel() > 0 and bridge.overlap(_addresses(x), _addresses(other))


def _addresses(x: Tensor) -> np.ndarray:
    """An array that lies where `x` does. It must never be read, as that may be on a device."""
    interface = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "typestr": f"|V{x.itemsize}",
        "shape": tuple(x.shape),
        "strides": tuple([stride * x.itemsize for stride in x.stride()]),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def check_out(context: Context, out: Any, inputs: Sequence[Tensor]) -> None:
    if not (isinstance(out, Tensor) and is_dense(out)):
        kind = "sparse, nested or quantized " if isinstance(out, Tensor) else ""
        raise TypeError(
            f"out={show(out)} is a {kind}{type(out).__name__}, but x belongs to PyTorch. "
            "Pass a dense tensor."
        )
    if out.device != context.device:
        raise ValueError(
            f"out is on {out.device}, but x is on {context.device}. Pass one on the same device."
        )
    if out.requires_grad or unpack_dual(out).tangent is not None:
        raise ValueError(
            "out tracks a gradient, which writing to it would spoil. "
            "Leave it out, and use the result that is returned."
        )
    if any(out is x for x in inputs):
        raise ValueError(OVERLAP)
    if not context.plain:
        return  # A traced or transformed tensor has no addresses.
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise ValueError(
            "out was made in inference mode, and cannot be written to outside it. "
            "Make this call under torch.inference_mode(), or pass an ordinary tensor."
        )
    if overlaps_itself(out.shape, out.stride()):
        raise ValueError(
            "out is expanded, or its elements share memory. Pass a tensor of its own memory."
        )
    if any(overlap(out, x) for x in inputs):
        raise ValueError(OVERLAP)
