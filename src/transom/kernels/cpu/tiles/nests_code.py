"""Loop nests of any depth: lists of (count, target stride, source stride), outermost first."""

from transom.kernels.cpu.compiler.intrinsics import call_at, linked, reader, set_word, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.tiles.tables import Conversion, NestLoop

_transfer, _conversion = linked("transfer"), reader(Conversion)


@inlined
def set_loop(nest: int, i: int, count: int, to: int, source: int) -> None:
    set_word(nest, 3 * i, count)
    set_word(nest, 3 * i + 1, to)
    set_word(nest, 3 * i + 2, source)


@inlined
def get_loop(nest: int, i: int) -> NestLoop:
    """Loop `i`; before the outermost there are loops of one step."""
    if i < 0:
        return 1, 0, 0
    return word(nest, 3 * i), word(nest, 3 * i + 1), word(nest, 3 * i + 2)


@compiled
def simplify(nest: int, depth: int) -> int:
    """Drop loops of one step and merge neighbours that run on evenly. Returns the new depth."""
    kept = 0
    for i in range(depth):
        count, to, source = get_loop(nest, i)
        if count == 1:
            continue
        outer, outer_to, outer_source = get_loop(nest, kept - 1)
        if kept > 0 and outer_to == count * to and outer_source == count * source:
            set_loop(nest, kept - 1, outer * count, to, source)
        else:
            set_loop(nest, kept, count, to, source)
            kept += 1
    return kept


@compiled
def sink(nest: int, i: int, depth: int) -> None:
    """Make loop `i` the innermost."""
    count, to, source = get_loop(nest, i)
    for j in range(i, depth - 1):
        inner = get_loop(nest, j + 1)
        set_loop(nest, j, inner[0], inner[1], inner[2])
    set_loop(nest, depth - 1, count, to, source)


@inlined
def copy_nest(conversion: int, nest: int, depth: int, to: int, source: int, itemsize: int) -> None:
    """Copy through a `Conversion`, or byte for byte if that is 0. Overwrites the nest."""
    if conversion:
        call_at(_conversion(conversion, 0).unit, (conversion, nest, depth, to, source))
    else:
        _transfer((nest, depth, to, source, itemsize))


@inlined
def offsets_of(nest: int, depth: int, step: int) -> tuple[int, int, bool]:
    """The target and source offsets of a step of the first `depth` loops, and whether it exists."""
    to = source = 0
    while step > 0 and depth > 0:
        depth -= 1
        count, to_stride, source_stride = get_loop(nest, depth)
        outer = step // count
        to += (step - outer * count) * to_stride
        source += (step - outer * count) * source_stride
        step = outer
    return to, source, step == 0


@inlined
def advance(cursors: int, following: int, count: int) -> bool:
    """Step an odometer whose wheel `i` goes to `following[i]` next, 0 being its start."""
    while count > 0:
        count -= 1
        set_word(cursors, count, word(following, count))
        if word(following, count) != 0:
            return True
    return False
