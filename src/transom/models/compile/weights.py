"""What is kept of a segment's weights, for as long as they stay the same.

PyTorch passes parameters and buffers to a graph on every call, and uses one graph for all modules
that run the same code. So whatever is kept belongs to the tensors, and not to the graph.
"""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from transom.backends.torch.context import is_ordinary

_version = attrgetter("_version")
#: Statistics may be the rows of a buffer, one for each domain. Up to this size, one is watched.
_MOST_STATISTICS = 1 << 14


class Frozen:
    """All that has been made of some weights in one state. It holds none of their memory."""

    def __init__(self, weights: Sequence[Tensor], on_death: Any = None) -> None:
        self._identities, self._versions = list(map(id, weights)), list(map(_version, weights))
        self.signature = repr([(x.dtype, x.shape, x.stride()) for x in weights])
        #: False once folding has raised a `ScaleError`. PyTorch then computes with these weights.
        self.can_fold = True
        #: For each folding, those forms of its kernel and bias that some executable uses.
        self.forms: dict[Any, Any] = defaultdict(weakref.WeakValueDictionary)
        #: For each executable, the addresses of its weights and the arrays that lie there.
        self.bound: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # An address stands for a tensor only until that is freed.
        self.storages = [weakref.ref(x.untyped_storage(), on_death) for x in weights]
        # Training changes a batch norm's statistics without a new version, so their bytes count.
        self._statistics = [_memory(x) for x in weights if _may_be_statistics(x)]
        self._bytes = b"".join(self._statistics)

    def is_of(self, weights: Sequence[Tensor]) -> bool:
        """Whether weights that lie at the same addresses are in the same state."""
        return (
            list(map(id, weights)) == self._identities
            and list(map(_version, weights)) == self._versions
            and b"".join(self._statistics) == self._bytes
        )


class Freezer:
    """Finds what is frozen of a segment's weights, and drops it when they change or are freed."""

    def __init__(self) -> None:
        self._kept: dict[tuple[int, ...], Frozen] = {}
        _freezers.add(self)

    def frozen(self, weights: Sequence[Tensor]) -> Frozen | None:
        """`None` if a change to these tensors could not be seen."""
        kept, key = self._kept, tuple(map(Tensor.data_ptr, weights))
        found = kept.get(key)
        if found is not None and found.is_of(weights):
            return found
        if not is_ordinary(weights) or any(map(Tensor.is_inference, weights)):
            return None  # Tensors that were made in inference mode have no versions.
        found = kept[key] = Frozen(weights, lambda _: kept.pop(key, None))
        return found

    @property
    def keeps_any(self) -> bool:
        return bool(self._kept)

    def forget(self, storages: set[int]) -> None:
        """Drop what was made of the storages with these identities."""
        for key, frozen in list(self._kept.items()):
            if any(id(storage()) in storages for storage in frozen.storages):
                self._kept.pop(key, None)


def _may_be_statistics(x: Tensor) -> bool:
    small_buffer = not isinstance(x, torch.nn.Parameter) and x.numel() <= _MOST_STATISTICS
    return not x.requires_grad and (x.ndim == 1 or small_buffer)


def _memory(x: Tensor) -> Any:
    """The bytes from a tensor's first element to its last, as a buffer that does not own them."""
    last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride()))
    size = (last + 1) * x.itemsize if x.numel() else 0
    return (ctypes.c_char * size).from_address(x.data_ptr())


_freezers: weakref.WeakSet[Freezer] = weakref.WeakSet()


@torch.compiler.disable  # It must run after a compiled step too.
def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Fused optimisers count no versions, and neither do those that write through `.data`."""
    holding = [freezer for freezer in list(_freezers) if freezer.keeps_any]
    if not holding:  # This runs after every step of every optimiser in the process.
        return
    changed = [x for group in optimizer.param_groups for x in group["params"]]
    # Subclasses are never frozen, and a lazy parameter refuses any question.
    plain = [x for x in changed if type(x) in (Tensor, torch.nn.Parameter)]
    storages = {id(x.untyped_storage()) for x in plain if torch._C._has_storage(x)}
    for freezer in holding:
        freezer.forget(storages)


register_optimizer_step_post_hook(_after_step)
