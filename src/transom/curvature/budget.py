"""How large a step of an algorithm may be, and what a step costs, in the library at hand."""

from dataclasses import dataclass, replace
from math import inf, prod
from typing import Any, cast

from transom.backends import NUMPY
from transom.geometry.arguments import known
from transom.spec.backend import Array, Backend
from transom.spec.call import Call

#: About eight temporaries are alive at once, and together they must stay below 64 MB.
_EAGER_BYTES = 5 << 20
#: A graph has nodes for every step, so it takes few and large ones.
_TRACED_BYTES = 32 << 20
#: The cost of a step that must be compiled, or sent to an accelerator.
_COMPILED_STEP = 10**8


@dataclass(frozen=True)
class Budget:
    """The limits of one call. Costs are in multiply-adds of a large matrix product."""

    #: The dtype to compute in.
    dtype: str
    #: The most elements in one temporary array.
    elements: int
    #: The most positions in one product. Libraries add them up one by one, and lose digits.
    positions: int
    #: The fixed cost of one product.
    overhead: int
    #: Whether results may be filled in piece by piece.
    in_place: bool = False
    #: Whether the library's kernel gradient may build the patches of what it is given.
    unfolds: bool = False
    #: Plain matrix products beat that kernel gradient from this many channels in a group on...
    matmul_depth: int = 16
    #: ...and up to this many windows on the last axis.
    matmul_width: float = 0

    @classmethod
    def of(cls, b: Backend, call: Call, x: Array, dtype: str) -> "Budget":
        """The budget of a call on `x` whose result has `dtype`."""
        working = "float64" if dtype == "float64" else "float32"
        itemsize = 8 if working == "float64" else 4
        size = prod([size for size in b.shape(x) if known(size)])
        # An eighth of the input's bytes, even if its elements are single ones.
        share = 8 if b.dtype(x) == working else 8 * itemsize
        elements = max(_EAGER_BYTES // itemsize, size // share)
        if b is NUMPY:
            return cls(working, elements, 1 << 17, 4 * 10**6, in_place=True)
        if b.name == "PyTorch" and b.eager:
            in_place = not b.differentiable
            if not cast(Any, b).context.cpu:
                return cls(working, elements, 1 << 20, _COMPILED_STEP, in_place)
            unfolds = working == "float64" or call.rank > 2
            width = inf if unfolds else 3
            return cls(working, elements, 1 << 14, 3 * 10**7, in_place, unfolds, matmul_width=width)
        elements = max(_TRACED_BYTES // itemsize, size)
        budget = cls(working, elements, max(1 << 16, size // 16), _COMPILED_STEP)
        # JAX's kernel gradient on a CPU is a product for each tap, and slow to compile.
        return replace(budget, matmul_depth=1, matmul_width=inf) if b.name == "JAX" else budget


#: The cost of writing one element of a temporary array.
COPY = 25


def lanes(count: int) -> int:
    """The columns that a product pays for when it has `count`: it works in whole vectors."""
    return max(-(-count // 8) * 8, 12)
