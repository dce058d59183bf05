"""What is kept of a segment's weights, for as long as they stay the same.

PyTorch passes parameters and buffers to a graph on every call, and uses one graph for all modules
that run the same code. So whatever is kept belongs to the tensors, and not to the graph.
"""

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.nn import functional
from torch.optim.optimizer import register_optimizer_step_post_hook

from transom.backends.torch.context import is_ordinary
from transom.models.compile.functions import named

_version = attrgetter("_version")


class Norm(NamedTuple):
    #: The places among the weights of a batch norm's mean, variance, weight and bias.
    places: tuple[Any, ...]
    eps: float


class Folding(NamedTuple):
    """A convolution's kernel and bias, by their places among the weights, and its batch norms."""

    #: `None` for a depthwise kernel that changes nothing.
    kernel: int | None
    bias: int | None
    #: The groups of a transposed convolution, whose kernel has its filters on the second axis.
    transposed_groups: int | None
    norms: tuple[Norm, ...] = ()

    @property
    def has_bias(self) -> bool:
        return self.bias is not None or bool(self.norms)

    def fold(self, weights: Sequence[Tensor], shape: Sequence[int]) -> tuple[Tensor, Any]:
        """The contiguous kernel of `shape`, and the bias, of a convolution that does it all."""
        kernel: Any = None if self.kernel is None else weights[self.kernel].detach()
        bias: Any = None if self.bias is None else weights[self.bias].detach()
        if not self.norms:
            return kernel.reshape(shape).contiguous(), None if bias is None else bias.contiguous()
        scale: Any = 1
        bias = 0 if bias is None else bias
        for norm in self.norms:
            mean, variance, weight, shift = [
                default if i is None else weights[i].detach().double()
                for i, default in zip(norm.places, (0, 1, 1, 0))
            ]
            factor = weight * (variance + norm.eps) ** -0.5
            scale, bias = scale * factor, (bias - mean) * factor + shift
        dtype, groups = weights[self.norms[0].places[0]].dtype, self.transposed_groups
        scale, bias = scale.to(dtype), bias.to(dtype)
        if kernel is None:
            return scale.reshape(shape), bias
        if groups is not None:
            scale = scale.reshape(groups, -1).repeat_interleave(shape[0] // groups, 0)
        scale = scale.reshape(*scale.shape, *[1] * (len(shape) - scale.ndim))
        return (kernel * scale).contiguous(), bias


class Frozen:
    """All that has been made of some weights in one state. It holds none of their memory."""

    def __init__(
        self, weights: Sequence[Tensor], statistics: Sequence[Tensor], on_death: Any
    ) -> None:
        self.identities, self._versions = list(map(id, weights)), list(map(_version, weights))
        self.signature = repr([(x.dtype, x.shape, x.stride()) for x in weights])
        #: For each folding, those forms of its kernel and bias that some executable uses.
        self.forms: dict[Folding, Any] = defaultdict(weakref.WeakValueDictionary)
        #: For each executable, the addresses of its weights and the arrays that lie there.
        self.bound: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        # An address stands for a tensor only until that is freed.
        self._watchers = [weakref.ref(x.untyped_storage(), on_death) for x in weights]
        # Training changes a batch norm's statistics without a new version, so their bytes count.
        self._statistics = [_memory(x) for x in statistics]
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

    def __init__(self, graph: fx.Graph, variables: int) -> None:
        weights = graph.find_nodes(op="placeholder")[variables:]
        norms = graph.find_nodes(op="call_function", target=functional.batch_norm)
        given = [named(node.target, "batch_norm", node.args, node.kwargs) for node in norms]
        statistics = {each[name] for each in given for name in ("running_mean", "running_var")}
        self._statistics = [i for i, node in enumerate(weights) if node in statistics]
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
        statistics = [weights[i] for i in self._statistics]
        found = kept[key] = Frozen(weights, statistics, lambda _: kept.pop(key, None))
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
