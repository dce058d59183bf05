"""A task's box, its regions in scratch, and the offsets that a walk over it visits."""

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, set_word, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.tables import Cut, Loop, Region, Span, Walk

exchange = linked("exchange")
read_region = reader(Region)
_cut, _loop, _span, _walk = reader(Cut), reader(Loop), reader(Span), reader(Walk)


@compiled
def find_box(grid: int, task: int, box: int) -> None:
    """Write the task's origin and extent on each axis to `box`. The last axis moves fastest."""
    for i in range(length(grid) - 1, -1, -1):
        total, block = _cut(grid, i)
        origin = 0
        if block < total:
            pieces = (total + block - 1) // block
            origin, task = task % pieces * block, task // pieces
        set_word(box, 2 * i, origin)
        set_word(box, 2 * i + 1, min(block, total - origin))


@compiled
def place_of(region: int, box: int, array: int, scratch: int) -> int:
    """The address at which a kernel finds or leaves the box's part of an array."""
    spans, base, place, _, in_place = read_region(region, 0)
    if not in_place:
        return scratch + place
    for i in range(length(spans)):
        span = _span(spans, i)
        base += (word(box, 2 * span.axis) * span.scale + span.offset) * span.stride
    return array + base


@inlined
def stage(region: int, box: int, array: int, scratch: int, fill: int) -> int:
    """Bring the box's part of an array within reach, and return its address."""
    address = place_of(region, box, array, scratch)
    if not read_region(region, 0).in_place:
        exchange((region, box, array, address, fill, 1))
    return address


@inlined
def unstage(region: int, box: int, array: int, scratch: int) -> None:
    """Deliver what a kernel has left at `place_of`."""
    found = read_region(region, 0)
    if not found.in_place:
        exchange((region, box, array, scratch + found.place, 0, 0))


@compiled
def walk(table: int, box: int, scratch: int) -> tuple[int, int]:
    """List the offsets that a `Walk` visits in this box. Returns their address and number."""
    loops, place = _walk(table, 0)
    offsets, count = scratch + place, 1
    set_word(offsets, 0, 0)
    for i in range(length(loops) - 1, -1, -1):
        axis, step, unit, grow, halo = _loop(loops, i)
        total = count * (((word(box, 2 * axis + 1) - 1) * grow + halo) // unit + 1)
        for j in range(count, total):
            set_word(offsets, j, word(offsets, j - count) + step)
        count = total
    return offsets, count
