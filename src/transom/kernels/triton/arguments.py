"""What a schedule tells a GPU kernel: a `Variant`, which is compiled in, and further numbers.

No size or stride of an array is in a variant, so a new shape seldom needs a new compilation.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

#: Triton's names of the dtypes that the kernels compute with.
FLOATS = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64"}
#: The places of a call's addresses. The last is for indices, or for the element that pads patches.
WORKSPACE, SOURCE, RESULT, EXTRA = range(4)


class Dim(NamedTuple):
    """An axis of the result. A thread finds its place on each from its number."""

    size: int
    #: These two divide by `size` without a division.
    multiplier: int
    shift: int
    #: In elements. The source's is 0 where windows decide what is read.
    source_stride: int
    target_stride: int


class Span(NamedTuple):
    """The source along one spatial axis."""

    #: The padding before the first element.
    low: int
    #: The elements, or for a fold the windows, from 0 up to this may be read.
    stop: int
    stride: int
    #: For a fold, the stride between the taps of a patch.
    tap_stride: int = 0
    #: What a step along the axis adds to a maximum's index.
    index_stride: int = 0
    #: The elements that a mean divides by.
    counted_start: int = 0
    counted_stop: int = 0
    #: Where windows go in runs, their number and the stride between their results.
    windows: int = 0
    target_stride: int = 0


@dataclass(frozen=True)
class Slide:
    """The window along one spatial axis."""

    window: int
    stride: int
    dilation: int
    #: Which `Dim` numbers the windows, or for a fold the elements; and for patches the taps.
    dim: int
    tap_dim: int = -1
    #: How many taps a result takes in this launch, and their weight in the number of a tap.
    taps: int = 0
    radix: int = 1
    #: Whether some of them may lie outside the source.
    masked: bool = True
    #: Whether its windows go in runs. The stride and the taps are then those of a whole run.
    in_runs: bool = False
    #: For a fold. Only every `common`-th element is reached, by every `tap_step`-th tap, and
    #: multiplying by `inverse` divides by the dilation modulo that step.
    common: int = 1
    tap_step: int = 1
    inverse: int = 0


@dataclass(frozen=True)
class Variant:
    """The constants of one compiled kernel."""

    #: Triton's names of the dtypes that are read and written, and of the one that offsets have.
    source: str
    target: str
    offset: str
    slides: tuple[Slide, ...]
    #: A program has `block` places in the result, and at each `lanes` elements that share their
    #: arithmetic and masks. With `vector` those are adjacent and aligned, and so are one access.
    block: int
    lanes: int
    vector: bool
    warps: int
    #: For patches, whether the padding's element is read from memory. Otherwise it is zero.
    fills: bool = False
    #: For reductions: the dtypes of a round of taps and of all rounds together.
    partial: str = "fp32"
    total: str = "fp32"
    #: A place stands for a run of so many windows, each of which begins one tap after the last.
    run: int = 1
    #: The taps that they all share go in rounds, each of which is unrolled.
    shared: int = 1
    rounds: int = 1
    unrolled: int = 1
    folds: bool = False
    #: "max" or "min". Otherwise the taps are summed.
    selects: str = ""
    divides: bool = False
    #: Whether a NaN takes no part, and the fewest elements that do not give one.
    skips: bool = False
    min_count: int = 0
    #: The integers that go with the values: the "indices" of maxima, the "counts" of elements, or
    #: the "destinations" that gradients go to.
    beside: str = ""
    #: Their dtypes, where they are read and where they are written.
    beside_source: str = ""
    beside_target: str = ""
    #: For quantiles: the numbers of the taps, the pairs of places whose exchange sorts them, and
    #: for each possible count of elements, `Statistic.rank`.
    picked: tuple[int, ...] = ()
    network: tuple[tuple[int, int], ...] = ()
    ranks: tuple[tuple[int, int, float], ...] = ()


class Launch(NamedTuple):
    """One run of a kernel, but for its addresses."""

    kernel: str
    #: Any constants with the fields `offset` and `warps`.
    variant: Any
    programs: int
    #: The kernel's arguments between its addresses and its variant: integers, and tuples of them.
    numbers: tuple[Any, ...]
    #: For each of the kernel's arrays, which address of the call it lies behind, and how far.
    arrays: tuple[tuple[int, int], ...] = ()


class Schedule(NamedTuple):
    launches: list[Launch]
    #: In bytes.
    workspace: int = 0
