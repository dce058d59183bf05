"""How much padding an axis gets, and which element a padded position reads.

The formulas use arithmetic alone, with no comparison on a size, so that they serve plain
integers, traced sizes and arrays of positions alike.
"""

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

from transom.geometry.arguments import LARGEST, integer, is_sequence, option, show
from transom.geometry.sizes import Fixable, Size, known

Padding: TypeAlias = str | SupportsIndex | Iterable[Any]
PadMode: TypeAlias = str | Sequence[str]
Pair: TypeAlias = tuple[Size, Size]

PADDINGS = ("valid", "same", "same_lower", "full", "causal")
PAD_MODES = ("constant", "reflect", "symmetric", "edge", "wrap")
CONSTANT, REFLECT, SYMMETRIC, EDGE, WRAP = range(len(PAD_MODES))
#: A reduction can also leave its padding out.
IGNORE = "ignore"
#: What PyTorch, SciPy, OpenCV, Flax and others call these modes.
_SYNONYMS = {
    "constant": ("zeros", "zero", "fill", "grid-constant"),
    "reflect": ("reflection", "mirror", "reflect_101", "reflect101"),
    "symmetric": ("symm", "grid-mirror"),
    "edge": ("replicate", "replication", "nearest", "border", "clamp", "extend"),
    "wrap": ("circular", "periodic", "cyclic", "grid-wrap"),
}


def _mode_meant(word: str) -> str | None:
    return next((mode for mode in PAD_MODES if word.lower() in (mode, *_SYNONYMS[mode])), None)


def read_modes(pad_mode: Any, rank: int, choices: Sequence[str] = PAD_MODES) -> tuple[str, ...]:
    """Read the `pad_mode` argument as one of `choices` for each axis."""
    if not is_sequence(pad_mode):
        return (_read_mode(pad_mode, choices),) * rank
    if len(pad_mode) != rank:
        raise ValueError(
            f"pad_mode={show(pad_mode)} has {len(pad_mode)} entries, but the layout has {rank} "
            f"spatial {'axis' if rank == 1 else 'axes'}. Give one mode, or one for each."
        )
    return tuple([_read_mode(pad_mode[i], choices) for i in range(rank)])


def _read_mode(pad_mode: Any, choices: Sequence[str]) -> str:
    if isinstance(pad_mode, str) and pad_mode.lower() not in choices:
        if mode := _mode_meant(pad_mode):
            raise ValueError(
                f"pad_mode={show(pad_mode)} is another library's word. Use pad_mode={mode!r}."
            )
        if pad_mode.lower() in PADDINGS:
            raise ValueError(
                f"pad_mode={show(pad_mode)} says how much to pad, not with what. "
                f"Pass padding={pad_mode.lower()!r}."
            )
    return option("pad_mode", pad_mode, choices)


def read_padding(padding: Any, rank: int) -> str | tuple[Pair, ...]:
    """Read the `padding` argument as a name or as a `(low, high)` pair for each axis."""
    if isinstance(padding, str):
        if mode := _mode_meant(padding):
            raise ValueError(
                f"padding={show(padding)} says what to pad with, not how much. Pass "
                f"padding='same' or a width, and pad_mode={mode!r} where the operation has one."
            )
        if padding.lower() == "same_upper":
            raise ValueError(f"padding={show(padding)} is ONNX's word. Use padding='same'.")
        return option("padding", padding, PADDINGS)
    if not is_sequence(padding):
        return (_read_pair(padding, padding),) * rank
    if len(padding) != rank:
        raise ValueError(
            f"padding={show(padding)} has {len(padding)} entries, but the layout has {rank} "
            f"spatial {'axis' if rank == 1 else 'axes'}. Give an integer or a (low, high) pair "
            "for each: (1, 2) pads two axes, and [(1, 2)] pads one."
        )
    return tuple([_read_pair(padding[i], padding) for i in range(rank)])


def _read_pair(entry: Any, whole: Any) -> Pair:
    if not is_sequence(entry):
        entry = (entry, entry)
    elif len(entry) != 2:
        raise ValueError(
            f"padding={show(whole)} has an entry of {len(entry)} values. "
            "Give an integer or a (low, high) pair for each spatial axis."
        )
    low, high = [integer("padding", entry[i], -LARGEST, whole) for i in (0, 1)]
    return low, high


def reach_of(windows: Size, stride: int, extent: int) -> Size:
    """The elements from the start of the first of so many windows to the end of the last."""
    return (windows - 1) * stride + extent


def named_padding(name: str, size: Size, extent: int, stride: int) -> Pair:
    """The `(low, high)` pair that a named padding gives an axis of `size` elements."""
    if name == "valid":
        return 0, 0
    if name == "full":
        return extent - 1, extent - 1
    if name == "causal":
        return extent - 1, 0
    if stride == 1 or extent == 1:
        total = extent - 1
    elif size is None:
        return None, None
    else:
        total = extent - 1 - _remainder(size - 1, stride)
        if extent < stride:
            total = total * not_negative(total, stride)
    half = total // 2
    return (half, total - half) if name == "same" else (total - half, half)


def _remainder(value: Size, divisor: int) -> Size:
    # PyTorch's algebra cancels the quotient from the padded size, and gets lost in a remainder.
    by_quotient = isinstance(value, (int, Fixable))
    return value - value // divisor * divisor if by_quotient else value % divisor


def not_negative(value: Size, bound: int) -> Size:
    """1 where `value >= 0` and 0 elsewhere, given that `-bound <= value < bound`."""
    return (value + bound) // bound


def positive_part(width: Size) -> Size:
    """The elements that a padding adds. Only "same" can be traced, and it never crops."""
    return max(width, 0) if known(width) else width


def clip(value: Any, low: Any, high: Any) -> Any:
    """`min(max(value, low), high)` for `low <= high`."""
    return (abs(value - low) - abs(value - high) + low + high) // 2


def source_index(position: Any, size: Any, mode: int) -> Any:
    """The element that `position`, which may lie outside the axis, reads under a `PAD_MODES` index.

    The mapping sees the whole axis: with negative padding on one side, the other side is padded
    first and the crop comes after.
    """
    if mode == WRAP:
        return position % size
    if mode == EDGE:
        return (abs(position) - abs(position - (size - 1)) + (size - 1)) // 2
    if mode == SYMMETRIC:
        return abs(2 * ((position + size) % (2 * size) - size) + 1) // 2
    # The last term makes it 1 for a single element. ONNX's exporter fails on `1 // size`.
    period = 2 * size - 2 + (size + 1) // (2 * size)
    return abs((position + (size - 1)) % period - (size - 1))
