"""A task's tile, its regions in the workspace, and the offsets that a walk over it visits."""

from transom.kernels.cpu.compiler.intrinsics import length, linked, reader, set_word, word
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.tiles.tables import Cut, Loop, Region, Span, Walk

copy_region = linked("copy_region")
read_region = reader(Region)
_cut, _loop, _span, _walk = reader(Cut), reader(Loop), reader(Span), reader(Walk)


@compiled
def find_tile(grid: int, task: int, tile: int) -> None:
    """Write the task's origin and extent on each axis to `tile`. The last axis moves fastest."""
    for i in range(length(grid) - 1, -1, -1):
        total, block = _cut(grid, i)
        origin = 0
        if block < total:
            pieces = (total + block - 1) // block
            origin, task = task % pieces * block, task // pieces
        set_word(tile, 2 * i, origin)
        set_word(tile, 2 * i + 1, min(block, total - origin))


@compiled
def place_of(region: int, tile: int, array: int, workspace: int) -> int:
    """The address at which a kernel finds or leaves the tile's part of an array."""
    spans, base, place, _, in_place, _ = read_region(region, 0)
    if not in_place:
        return workspace + place
    for i in range(length(spans)):
        span = _span(spans, i)
        base += (word(tile, 2 * span.axis) * span.scale + span.offset) * span.stride
    return array + base


@inlined
def pack(region: int, tile: int, array: int, workspace: int, fill: int) -> int:
    """Bring the tile's part of an array within reach, and return its address."""
    address = place_of(region, tile, array, workspace)
    if not read_region(region, 0).in_place:
        copy_region((region, tile, array, address, fill, 1))
    return address


@inlined
def unpack(region: int, tile: int, array: int, workspace: int) -> None:
    """Deliver what a kernel has left at `place_of`."""
    found = read_region(region, 0)
    if not found.in_place:
        copy_region((region, tile, array, workspace + found.place, 0, 0))


@compiled
def walk(table: int, tile: int, workspace: int) -> tuple[int, int]:
    """List the offsets that a `Walk` visits in this tile. Returns their address and number."""
    loops, place = _walk(table, 0)
    offsets, count = workspace + place, 1
    set_word(offsets, 0, 0)
    for i in range(length(loops) - 1, -1, -1):
        axis, step, unit, grow, halo = _loop(loops, i)
        total = count * (((word(tile, 2 * axis + 1) - 1) * grow + halo) // unit + 1)
        for j in range(count, total):
            set_word(offsets, j, word(offsets, j - count) + step)
        count = total
    return offsets, count
