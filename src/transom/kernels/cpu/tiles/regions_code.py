"""Copies a tile's region of an array into the workspace, padding it on the way, or back out.

Each axis falls into pieces that read evenly spaced elements or only padding: the inside, a
reflection, a constant border. Every combination of pieces is one strided transfer.
"""

from transom.geometry.padding import CONSTANT, EDGE, source_index
from transom.kernels.cpu.compiler.intrinsics import clear, length, reader, set_word, stack, word
from transom.kernels.cpu.compiler.jit import compiled
from transom.kernels.cpu.tiles.nests_code import advance, copy_nest, get_loop, set_loop
from transom.kernels.cpu.tiles.tables import Region, Span

_source_index = compiled(source_index)
_region, _span = reader(Region), reader(Span)


@compiled
def _piece(position: int, left: int, span: Span) -> tuple[int, int, int]:
    """The piece that starts at `position`: its length, first element (-1 if constant) and step."""
    step, size, mode = span.step, span.size, span.pad_mode
    if position >= span.stop:
        return left, -1, 0
    left = min(left, (span.stop - 1 - position) // step + 1)
    if 0 <= position < size:
        return min(left, (size - 1 - position) // step + 1), position, step
    if position < 0:
        left = min(left, (step - 1 - position) // step)
    if mode == CONSTANT:
        return left, -1, 0
    first = _source_index(position, size, mode)
    if mode == EDGE or size == 1:
        return left, first, 0
    direction = _source_index(position + step, size, mode) - first
    if abs(direction) != step:  # It turns, or wraps around, before the next element.
        return 1, first, 0
    room = first if direction < 0 else size - 1 - first
    return min(left, room // step + 1), first, direction


@compiled
def copy_region(region: int, tile: int, array: int, buffer: int, fill: int, inward: int) -> None:
    """Copy into `buffer` if `inward`, padding with the element at `fill` (zeros if that is 0).

    Otherwise copy out of `buffer`, skipping what lies outside the array. `fill` has the dtype of
    the buffer.
    """
    spans, base, _, itemsize, _, conversion = _region(region, 0)
    axes, nest, cursors, following = length(spans), stack(), stack(), stack()
    clear(cursors, 8 * axes)
    while True:
        outer, inner, inside, constant = array + base, buffer, True, fill
        for i in range(axes):
            span = _span(spans, i)
            first = word(tile, 2 * span.axis) * span.scale + span.offset
            total = (word(tile, 2 * span.axis + 1) - 1) * span.grow + 1 + span.halo
            count, runs, step, after = total, span.runs, span.step, 0
            last = first + (runs - 1) * span.gap + (total - 1) * step
            if first < 0 or last >= min(span.size, span.stop):
                run = word(cursors, i) // total
                at = word(cursors, i) - run * total
                position = first + run * span.gap + at * step
                count, first, step = _piece(position, total - at, span)
                inner += run * span.run_pitch + at * span.pitch
                inside = inside and first >= 0
                constant = fill + 8 if first < 0 and span.second_fill else constant
                after, runs = word(cursors, i) + count, 1
            outer += first * span.stride
            set_word(following, i, after if after < total * span.runs else 0)
            set_loop(nest, 2 * i, runs, span.gap * span.stride, span.run_pitch)
            set_loop(nest, 2 * i + 1, count, step * span.stride, span.pitch)
        if inward:
            for i in range(2 * axes):
                count, stride, pitch = get_loop(nest, i)
                set_loop(nest, i, count, pitch, stride if inside else 0)
        to, source = (inner, outer if inside else constant) if inward else (outer, inner)
        if inside or inward:
            copy_nest(conversion if inside else 0, nest, 2 * axes, to, source, itemsize)
        if not advance(cursors, following, axes):
            return
