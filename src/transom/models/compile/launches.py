"""Consecutive kernels as one executable, whose intermediate results stay in the workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from typing import Any

import torch
from torch import Tensor

from transom.backends.torch import team
from transom.backends.torch.bridge import as_operand, axes_of
from transom.geometry.arrangement import inverse_order, packed_strides
from transom.kernels.bridge import executables
from transom.kernels.link import Buffer, GroupNorm, Link, Place
from transom.models.compile.fusion import pointwise_call
from transom.models.compile.steps import ConcatStep, KernelStep, Value
from transom.spec import operations as ops
from transom.spec.call import BIAS, IMAGE, KERNEL, Call, Form

Strides = tuple[int, ...]
#: A step with frozen weights has a pointer to its kernel, to its bias and to both packed.
_WEIGHT_POINTERS = 3


def channels_last(shape: Sequence[int]) -> Strides:
    return tuple(packed_strides(shape, (0, *range(2, len(shape)), 1), 1))


class JoinedKernels:
    def __init__(self, steps: Sequence[Any], spent: set[Value], strides: Mapping[Value, Strides]):
        """`spent` values are not needed afterwards. `strides` are those of the steps' results."""
        made = {step.result: strides[step.result] for step in steps}
        self._steps, self._made = steps, made
        self._inputs = list({x: None for step in steps for x in step.reads if x not in made})
        self._outputs = [x for x in made if x not in spent]
        #: By the strides of the inputs, some of which PyTorch has chosen.
        self._chains: dict[Any, _Chain] = {}

    def __call__(
        self, tensors: dict[Value, Tensor], frozen: Any, weights: Sequence[Tensor]
    ) -> None:
        arrays = [tensors[x] for x in self._inputs]
        key = tuple(map(Tensor.stride, arrays))
        chain = self._chains.get(key)
        if chain is None:
            strides = {**self._made, **dict(zip(self._inputs, key))}
            chain = self._chains[key] = _Chain(self._steps, self._inputs + self._outputs, strides)
        for x in self._outputs:
            tensors[x] = torch.empty_strided(x.shape, self._made[x], dtype=x.dtype, device="cpu")
            arrays.append(tensors[x])
        pointers, _owners = chain.bind(frozen, weights)
        parts = [arrays[i].data_ptr() + offset for i, offset in chain.parts]
        chain.executable.launch(team.team, pointers + parts)


class _Chain:
    """The executable of some steps. It takes the pointers from `bind`, then those to `parts`."""

    def __init__(
        self, steps: Sequence[Any], arrays: Sequence[Value], strides: Mapping[Value, Strides]
    ) -> None:
        self._strides, self._indices = dict(strides), {x: i for i, x in enumerate(arrays)}
        self._buffers: dict[Value, Buffer] = {}
        #: The concatenation that a result is written straight into, and its place there in bytes.
        self._parents: dict[Value, tuple[Value, int]] = {}
        self._find_parents(steps)
        self._folded = [step for step in steps if getattr(step, "folding", None)]
        self._first_part = _WEIGHT_POINTERS * len(self._folded)
        #: The index of one of `arrays`, and a place in it in bytes.
        self.parts: list[tuple[int, int]] = []
        links: list[Link] = []
        for step in steps:
            if isinstance(step, ConcatStep):
                links += self._copies(step)
            elif isinstance(step.call, GroupNorm):
                links += self._norm(step)
            else:
                links.append(self._link(step))
        self.executable = executables().chain(links, self._first_part + len(self.parts))

    def bind(self, frozen: Any, weights: Sequence[Tensor]) -> tuple[list[int], list[Any]]:
        """The pointers to the frozen weights, and the arrays that own that memory."""
        bound: Any = frozen.bound.get(self) if self._folded else ([], [])
        if bound is not None:
            return bound
        pointers: list[int] = []
        owners: list[Any] = []
        for step, packing in zip(self._folded, self.executable.packing, strict=True):
            forms = frozen.forms[step.folding]
            folded = step.folding.fold(weights, _kernel_shape(step.call))
            addresses = [0 if x is None else x.data_ptr() for x in folded]
            packed = executables().packed_weights(packing, forms, team.team, *addresses)
            for name, x in zip(("kernel", "bias"), folded):
                # Only Winograd's retry reads a kernel that is not packed.
                is_read = len(pointers) in self.executable.slots
                owners.append(forms.setdefault(name, x.clone()) if is_read else None)
                pointers.append(owners[-1].data_ptr() if is_read else 0)
            owners.append(packed)
            pointers.append(packed.ctypes.data)
        frozen.bound[self] = pointers, owners
        return pointers, owners

    def _find_parents(self, steps: Sequence[Any]) -> None:
        """Have results written straight into the concatenations that read them, where they can."""
        concatenations = [step for step in steps if isinstance(step, ConcatStep)]
        convolutions = [
            step for step in steps if getattr(step, "folding", None) and not step.linear
        ]
        free = {step.result for step in concatenations + convolutions} - self._indices.keys()
        for step in reversed(concatenations):  # One may be a part of a later one.
            for x, offset in self._parts_of(step):
                if x in free and self._strides[step.result][1] == 1:
                    free.remove(x)
                    self._parents[x] = step.result, offset
                    self._strides[x] = self._strides[step.result]

    def _parts_of(self, step: ConcatStep) -> list[tuple[Value, int]]:
        pitch = self._strides[step.result][1] * step.result.dtype.itemsize
        return list(
            zip(step.reads, accumulate([pitch * x.shape[1] for x in step.reads], initial=0))
        )

    def _link(self, step: Any) -> Link:
        call, dtype = step.call, step.result.dtype

        def operand(x: Value | None, form: Form = IMAGE) -> Any:
            if x is None:
                return None
            strides = self._strides[x]
            if step.linear:
                strides = prod(x.shape), strides[-1], *strides[:-1]
            elif form is KERNEL and call.per_example:
                strides = *strides, 0
            return as_operand(dtype, strides, form, call)

        reads = [(step.x, IMAGE), *zip(step.weights, (KERNEL, BIAS))]
        reads += [(step.residual, IMAGE)] if step.residual else []
        operands = [operand(x, form) for x, form in reads]
        arrays = [self._find(x) if x else 0 for x, _ in reads]
        if step.folding:
            shape, first = _kernel_shape(call), _WEIGHT_POINTERS * self._folded.index(step)
            kernel = as_operand(dtype, packed_strides(shape, range(len(shape)), 1), KERNEL, call)
            bias = as_operand(dtype, (1,), BIAS, call) if step.folding.has_bias else None
            operands[1:1], arrays[1:1] = (kernel, bias), (first, first + 1)
            arrays.append(first + 2)
        arrays.append(self._find(step.result))
        out = operand(step.result).strides
        order = sorted(range(len(out)), key=lambda axis: -out[axis])
        call = replace(call, memory_order=tuple(order))
        return Link(call, tuple(operands), out, bool(step.folding), tuple(arrays))

    def _norm(self, step: KernelStep) -> list[Link]:
        """The norm's link, between copies for the tensors that are not dense and channels-last."""
        dtype, strides = step.result.dtype, channels_last(step.result.shape)
        images = [x for x in (step.x, step.residual, step.result) if x]
        dense = {x: x if self._strides[x] == strides else replace(x) for x in images}
        self._strides |= dict.fromkeys(dense.values(), strides)
        reads = [dense[step.x], *step.weights, *([dense[step.residual]] if step.residual else [])]
        operands = [x and as_operand(dtype, self._strides[x]) for x in reads]
        arrays = [self._find(x) if x else 0 for x in (*reads, dense[step.result])]
        links = [self._copy(x, y) for x, y in dense.items() if x is not y and x is not step.result]
        links.append(Link(step.call, tuple(operands), (), False, tuple(arrays)))
        if dense[step.result] is not step.result:
            links.append(self._copy(dense[step.result], step.result))
        return links

    def _copies(self, step: ConcatStep) -> list[Link]:
        parts, y = self._parts_of(step), step.result
        return [
            self._copy(x, y, offset) for x, offset in parts if self._parents.get(x) != (y, offset)
        ]

    def _copy(self, x: Value, y: Value, offset: int = 0) -> Link:
        """Patches of one element each are a copy."""
        call = pointwise_call(ops.PATCHES, x.shape)
        source, target = [as_operand(y.dtype, self._strides[v], IMAGE, call) for v in (x, y)]
        *outer, pitch = target.strides
        out = (*outer, *[0] * call.rank, pitch)
        return Link(call, (source,), out, False, (self._find(x), self._find(y, offset)))

    def _find(self, x: Value, offset: int = 0) -> Place | int:
        """Where `x` lies: in a buffer of the workspace, or at one of the executable's pointers."""
        if x in self._parents:
            parent, start = self._parents[x]
            return self._find(parent, start + offset)
        if x not in self._indices:
            buffer = Buffer(prod(x.shape) * x.dtype.itemsize)
            return Place(self._buffers.setdefault(x, buffer), offset)
        self.parts.append((self._indices[x], offset))
        return self._first_part + len(self.parts) - 1


def _kernel_shape(call: Call) -> list[int]:
    """In PyTorch's order of axes."""
    return [call.kernel_shape[i] for i in inverse_order(axes_of(KERNEL, call, call.rank + 2))]
