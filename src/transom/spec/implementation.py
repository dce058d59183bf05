"""Ways to compute a call. Kernels, a library's native operations and lowerings are all peers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, TypeAlias

from transom.spec.call import Call, Operation

#: `rule(context, call, dtype)`, where `context` is the backend's. These three alone decide it.
Refusal: TypeAlias = Callable[[Any, Call, str], str | None]
Condition: TypeAlias = Callable[[Any, Call, str], bool]


class Cost(IntEnum):
    """What an implementation costs beside the others for the same call. The least is taken."""

    #: Measured to beat the library's usual one.
    TUNED = 0
    #: The library's own operation, or on NumPy the kernel.
    USUAL = 1
    #: The same after a copy that pads the input.
    PADDED = 2
    #: Measured to beat the general lowering.
    FALLBACK = 3
    #: The lowering that serves any call on any library.
    GENERAL = 4
    #: No gain is known, so it runs only where `algorithm` or the engine asks for it.
    ON_REQUEST = 5


def anything(context: Any, call: Call, dtype: str) -> None:
    """The `unsupported` of an implementation that serves every call of its operation."""


def always(context: Any, call: Call, dtype: str) -> bool:
    return True


@dataclass(frozen=True, eq=False)
class Implementation:
    """One way to compute one operation. It is given no call that it has not said it supports."""

    op: Operation
    name: str
    #: `run(backend, call, *operands)`, on canonical arrays that are all of one working dtype.
    run: Callable[..., Any]
    #: Why it cannot serve a call rightly, or `None` if it can.
    unsupported: Refusal
    cost: Cost = Cost.ON_REQUEST
    #: The calls for which `cost` holds. For the others it is `ON_REQUEST`.
    when: Condition = always
    #: The values of `algorithm` that ask for it.
    algorithms: tuple[str, ...] = ()
    #: Whether it works through simpler calls, each of which gets its own choice. Then `run` takes
    #: the function that computes those as a further, first argument.
    delegates: bool = False
    #: Whether its work is done by Transom's kernels, which the engine may ask for or rule out.
    compiled: bool = False
    #: Whether it reaches the kernels by a detour, which even that engine takes only where it gains.
    detours: bool = False
    #: Whether it applies a call's epilogue. Otherwise it gets the call without one.
    fuses: bool = False
    #: Whether it knows axes that are `shifted`. Otherwise it is given no call that has one.
    shifts: bool = False
    #: Whether it is a `fold` that takes weights, which have no gradient, as a second operand.
    weighs: bool = False
    #: Whether it is a single kernel, which a backend's bridge can prepare for the caller's arrays.
    preparable: bool = False
    #: Whether it takes half precision as it is, and sums that in float32 by itself.
    widens: bool = False
    #: Whether it takes a call that has a `working` dtype, and converts no array as a whole.
    converts: bool = False
    #: `describe(backend, call, dtype)` gives its name in `explain`, where it is not a lowering.
    describe: Callable[..., str] | None = None

    @property
    def is_native(self) -> bool:
        """Whether it is the library's own operation, with no step before it."""
        return self.name == "native"

    def refusal(self, context: Any, call: Call, dtype: str) -> str | None:
        """Why it cannot serve a call, or `None` if it can."""
        if call.shifted and not self.shifts:
            return "the library's own operation needs evenly spaced windows"
        return self.unsupported(context, call, dtype)

    def costing(self, cost: Cost, when: Condition = always, **changes: Any) -> "Implementation":
        """The same implementation, with what it costs on one library."""
        return replace(self, cost=cost, when=when, **changes)


def by_operation(
    implementations: Iterable[Implementation],
) -> dict[str, tuple[Implementation, ...]]:
    """A table of implementations by their operation's name, in which their order is kept."""
    table: dict[str, tuple[Implementation, ...]] = {}
    for each in implementations:
        table[each.op.name] = (*table.get(each.op.name, ()), each)
    return table


def widen_half(context: Any, call: Call, dtype: str) -> str:
    return "float32" if dtype in ("float16", "bfloat16") else dtype


@dataclass(frozen=True)
class Steps:
    """What suits one library where sums of products are taken piece by piece, as curvature's are.

    Costs are in multiply-adds of a large matrix product.
    """

    #: Whether each step becomes part of a graph, so that few and large ones are best.
    traced: bool = True
    #: The most positions in one product. Libraries add them up one by one, and lose digits.
    positions: int = 1 << 16
    #: The fixed cost of one product; by default, of one that is compiled or sent to an accelerator.
    overhead: int = 10**8
    #: Whether results may be filled in piece by piece.
    in_place: bool = False
    #: Whether the library's kernel gradient may build the patches of what it is given.
    unfolds: bool = False
    #: Plain matrix products beat that kernel gradient from this many channels in a group on...
    matmul_depth: int = 16
    #: ...and up to this many windows on the last axis.
    matmul_width: float = 0
    #: Whether even a plain matrix product is best computed as a kernel gradient.
    avoids_matmul: bool = False
    #: The rows of a matrix that are mirrored at once, so that their transpose stays in the cache.
    mirrored_rows: int = 96
    #: `patch_products(backend, call, x)` sums the outer products of all patches in one kernel, to
    #: exactly symmetric (groups, D, D) with the taps before the channels. Or it gives `None`.
    patch_products: Callable[[Any, Call, Any], Any] = lambda b, call, x: None


@dataclass(frozen=True, eq=False)
class Tuning:
    """How one library computes calls, beyond the general lowerings that every library has."""

    #: From `by_operation`. Among those of equal cost, the first is taken.
    implementations: Mapping[str, tuple[Implementation, ...]]
    #: Each activation by name, as a function of an array and the activation's parameters.
    activations: Mapping[str, Callable[..., Any]]
    #: `working_dtype(context, call, dtype)` is the dtype in which to compute a result of `dtype`.
    working_dtype: Callable[[Any, Call, str], str] = widen_half
    #: `execute(function, backend, call, operands)` calls the function with the other three,
    #: compiled as a whole or in a mode of the library's. `None` if it needs neither.
    execute: Callable[..., Any] | None = None
    #: `steps(context, call, dtype)`, for the working dtype.
    steps: Callable[[Any, Call, str], Steps] = lambda context, call, dtype: Steps()


def native(op: Operation, run: Callable[..., Any], unsupported: Refusal) -> Implementation:
    """A library's own operation."""
    described: Any = {"algorithms": ("native",), "describe": _name_native}
    return Implementation(op, "native", run, unsupported, Cost.USUAL, **described)


def _name_native(b: Any, call: Call, dtype: str) -> str:
    return f"the native operation of {b.name}"
