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


class Frozen:
    """All that has been made of some weights in one state. It holds none of their memory."""

    def __init__(self, weights: Sequence[Tensor], on_death: Any = None) -> None:
        self.identities, self._versions = list(map(id, weights)), list(map(_version, weights))
        self.signature = repr([(x.dtype, x.shape, x.stride()) for x in weights])
        #: For each folding, those forms of its kernel and bias that some executable uses.
        self.forms: dict[Any, Any] = defaultdict(weakref.WeakValueDictionary)
        #: For each executable, the addresses of its weights and the arrays that lie there.
        self.bound: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # An address stands for a tensor only until that is freed.
        self._watchers = [weakref.ref(x.untyped_storage(), on_death) for x in weights]
        # Training changes a batch norm's statistics without a new version, so their bytes count.
        self._statistics = [_memory(x) for x in weights if x.ndim == 1 and not x.requires_grad]
        self._bytes = b"".join(self._statistics)

    def is_of(self, weights: Sequence[Tensor]) -> bool:
        """Whether weights that lie at the same addresses are in the same state."""
        return (
            list(map(id, weights)) == self.identities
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

    def forget(self, optimizer: torch.optim.Optimizer) -> None:
        for key, frozen in list(self._kept.items()):
            changed = [id(x) for group in optimizer.param_groups for x in group["params"]]
            if not set(frozen.identities).isdisjoint(changed):
                self._kept.pop(key, None)


def _memory(x: Tensor) -> Any:
    """The bytes from a vector's first element to its last, as a buffer that does not own them."""
    size = ((len(x) - 1) * x.stride(0) + 1) * x.itemsize if len(x) else 0
    return (ctypes.c_char * size).from_address(x.data_ptr())


_freezers: weakref.WeakSet[Freezer] = weakref.WeakSet()


def _after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Fused optimisers count no versions, and neither do those that write through `.data`."""
    if not torch.compiler.is_compiling():
        for freezer in list(_freezers):
            freezer.forget(optimizer)


register_optimizer_step_post_hook(_after_step)
