"""Copies bytes between two strided arrays of any rank. All data movement comes down to this.

The nest is simplified until it ends in the longest run that is contiguous on both sides. Runs move
in the widest pieces that fit, the last overlapping the one before. Where the two sides are
contiguous along different loops, square blocks are transposed in registers.
"""

from typing import Any

from transom.kernels.cpu.compiler.intrinsics import clear, stack
from transom.kernels.cpu.compiler.jit import compiled, inlined
from transom.kernels.cpu.compiler.vectors import (
    BLOCK,
    alternate_mover,
    move_reversed,
    mover,
    prefetch,
    transposer,
)
from transom.kernels.cpu.tiles.nests_code import get_loop, offsets_of, set_loop, simplify, sink
from transom.kernels.cpu.tiles.tables import NestLoop

_move32, _move16, _move8, _move4, _move2, _move1 = [mover(size) for size in (32, 16, 8, 4, 2, 1)]
_transpose4, _transpose8, _move_alternate = transposer(4), transposer(8), alternate_mover(4)
#: The hardware prefetches this many streams, so a transpose keeps a loop this short innermost.
_FEW_STREAMS = 16


@inlined
def _copy_runs(to: int, source: int, loop: NestLoop, run: int, ahead: int) -> None:
    count, to_stride, stride = loop
    start, filled = to, 0
    if stride == 0 and to_stride == run and count * run > 64 and 32 % run == 0:
        count, filled = 32 // run, count * run  # One value is spread, and then copied as a block.
    end = to + count * to_stride
    if run == 4 and to_stride == 4 and stride == 8 and 4 * count >= BLOCK:  # A stride of two.
        at, last = 0, 4 * count - BLOCK
        while at < last:
            prefetch(source + 2 * at + 1024)
            _move_alternate(to + at, source + 2 * at)
            at += BLOCK
        _move_alternate(to + last, source + 2 * last)
    elif to_stride == run == -stride and 8 % run == 0 and count * run >= BLOCK:  # A reflection.
        at, last = 0, count * run - BLOCK
        while at < last + BLOCK:
            at = min(at, last)
            move_reversed(to + at, source + run - BLOCK - at, run)
            at += BLOCK
    elif run == 4:
        while count >= 4:
            prefetch(to + ahead)
            _move4(to, source)
            _move4(to + to_stride, source + stride)
            _move4(to + 2 * to_stride, source + 2 * stride)
            _move4(to + 3 * to_stride, source + 3 * stride)
            to, source, count = to + 4 * to_stride, source + 4 * stride, count - 4
        while to != end:
            _move4(to, source)
            to, source = to + to_stride, source + stride
    elif run >= 32:
        while to != end:
            at = 0
            while at < run - 64:
                prefetch(source + at + ahead)
                _move32(to + at, source + at)
                _move32(to + at + 32, source + at + 32)
                at += 64
            prefetch(source + at + ahead)
            if at < run - 32:
                _move32(to + at, source + at)
            _move32(to + run - 32, source + run - 32)
            to, source = to + to_stride, source + stride
    else:
        while to != end:
            if run >= 16:
                _move16(to, source)
                _move16(to + run - 16, source + run - 16)
            elif run >= 8:
                _move8(to, source)
                _move8(to + run - 8, source + run - 8)
            elif run >= 4:
                _move4(to, source)
                _move4(to + run - 4, source + run - 4)
            elif run >= 2:
                _move2(to, source)
                _move2(to + run - 2, source + run - 2)
            else:
                _move1(to, source)
            to, source = to + to_stride, source + stride
    for at in range(32, filled, 32):
        _move32(start + min(at, filled - 32), start)


@inlined
def _transpose(
    to: int, source: int, middle: NestLoop, strip: NestLoop, line: NestLoop, itemsize: int
) -> None:
    """Follow one strip of rows to its end before the next, so that few streams are open at once."""
    side = BLOCK // 4 if itemsize == 4 else BLOCK // 8
    to_pitch, pitch = (line[1], strip[2]) if strip[1] == itemsize else (strip[1], line[2])
    i = 0
    while i < strip[0]:
        i = min(i, strip[0] - side)
        for k in range(middle[0]):
            j = 0
            while j < line[0]:
                j = min(j, line[0] - side)
                there = to + i * strip[1] + k * middle[1] + j * line[1]
                here = source + i * strip[2] + k * middle[2] + j * line[2]
                if itemsize == 4:
                    _transpose4(there, to_pitch, here, pitch)
                else:
                    _transpose8(there, to_pitch, here, pitch)
                j += side
        i += side


@compiled
def _order_elements(nest: int, depth: int, itemsize: int) -> Any:
    """Reorder a nest that has no run. Returns whether it now ends in two loops to transpose."""
    reads = writes = -1
    for i in range(depth):
        count, to, source = get_loop(nest, i)
        if count * itemsize >= BLOCK:
            reads, writes = (i if source == itemsize else reads), (i if to == itemsize else writes)
    if (itemsize == 4 or itemsize == 8) and min(reads, writes) >= 0 and reads != writes:
        far_reads = abs(get_loop(nest, writes)[2]) > abs(get_loop(nest, reads)[1])
        strip, line = (writes, reads) if far_reads else (reads, writes)
        if get_loop(nest, strip)[0] <= _FEW_STREAMS < get_loop(nest, line)[0]:
            strip, line = line, strip
        sink(nest, strip, depth)
        sink(nest, line - (line > strip), depth)
        return True
    if get_loop(nest, depth - 1)[0] < min(8, get_loop(nest, depth - 2)[0]):
        sink(nest, depth - 2, depth)
    return False


@compiled
def transfer(nest: int, depth: int, to: int, source: int, itemsize: int) -> None:
    """Copy from `source`, or write zeros if it is 0. The nest is overwritten.

    No target stride may be 0. To write zeros, every source stride must be 0.
    """
    # A reversed array is transposed in blocks if it is read forwards, and reflected in blocks if
    # it is written forwards.
    for i in range(depth):
        count, to_stride, stride = get_loop(nest, i)
        if (stride < 0 and to_stride != itemsize) or stride == itemsize == -to_stride:
            to, source = to + (count - 1) * to_stride, source + (count - 1) * stride
            set_loop(nest, i, count, -to_stride, -stride)
    depth = simplify(nest, depth)
    for i in range(depth if source == 0 else 0):
        if get_loop(nest, i)[1] == itemsize:
            sink(nest, i, depth)  # Zeros go in the order of the target, which has longer runs.
            depth = simplify(nest, depth)
            break
    count, to_stride, stride = get_loop(nest, depth - 1)
    run, turn = itemsize, False
    if to_stride == itemsize and (stride == itemsize or source == 0):
        run, depth = count * itemsize, depth - 1
    else:
        turn = _order_elements(nest, depth, itemsize)
    outer, middle = get_loop(nest, depth - 3), get_loop(nest, depth - 2)
    inner = get_loop(nest, depth - 1) if depth > 0 else (1, run, run)
    # The hardware does not foresee short runs that lie far apart.
    ahead = 512 if run >= 512 else 16 * (inner[2] if inner[0] >= 16 else middle[2])
    if run == 4:  # Single elements wait for the lines that they go to.
        ahead = 1024 if inner[0] >= 128 else 4 * middle[1]
    zeros = stack()
    if source == 0 and run <= 32:  # Too short to be worth a call.
        clear(zeros, 32)
        source = zeros
    step = 0
    while True:
        to_offset, offset, exists = offsets_of(nest, depth - 3, step)
        if not exists:
            return
        step += 1
        if turn:
            _transpose(to + to_offset, source + offset, outer, middle, inner, itemsize)
            continue
        for i in range(outer[0]):
            for j in range(middle[0]):
                there = to + to_offset + i * outer[1] + j * middle[1]
                if source != 0:
                    _copy_runs(
                        there, source + offset + i * outer[2] + j * middle[2], inner, run, ahead
                    )
                else:
                    for k in range(inner[0]):
                        clear(there + k * inner[1], run)
