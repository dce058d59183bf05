"""How large a step of an algorithm may be, and what a step costs, in the library at hand."""

from dataclasses import dataclass, replace
from math import prod

from transom.geometry.sizes import known
from transom.spec.backend import Array, Backend
from transom.spec.call import Call
from transom.spec.implementation import Steps

#: About eight temporaries are alive at once, and together they must stay below 64 MB.
_EAGER_BYTES = 5 << 20
#: A graph has nodes for every step, so it takes few and large ones.
_TRACED_BYTES = 32 << 20


@dataclass(frozen=True, kw_only=True)
class Budget(Steps):
    """The library's steps, and the limits of one call."""

    #: The dtype to compute in, which is also that of the result.
    dtype: str
    #: The most elements in one temporary array.
    elements: int

    @classmethod
    def of(cls, b: Backend, call: Call, x: Array, dtype: str) -> "Budget":
        """The budget of a call on `x` whose result has `dtype`."""
        itemsize = 8 if dtype == "float64" else 4
        size = prod([size for size in b.shape(x) if known(size)])
        steps = b.tuning.steps(b.context, call, dtype)
        if steps.traced:
            elements = max(_TRACED_BYTES // itemsize, size)
            steps = replace(steps, positions=max(steps.positions, size // 16))
        else:
            # An eighth of the input's bytes, even if its elements are single ones.
            share = 8 if b.dtype(x) == dtype else 8 * itemsize
            elements = max(_EAGER_BYTES // itemsize, size // share)
        return cls(**vars(steps), dtype=dtype, elements=elements)


#: The cost of writing one element of a temporary array.
COPY = 25


def lanes(count: int) -> int:
    """The columns that a product pays for when it has `count`: it works in whole vectors."""
    return max(-(-count // 8) * 8, 12)
