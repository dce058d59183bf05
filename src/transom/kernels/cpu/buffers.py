"""Connects the schedules of a chain, through buffers that share the workspace in turn."""

from collections.abc import Sequence

from transom.kernels.cpu.runtime.launch import Job, Retry, Schedule
from transom.kernels.cpu.runtime.memory import ALIGNMENT
from transom.kernels.cpu.runtime.tables import TEMPORARY
from transom.kernels.cpu.tiles.grid import round_up
from transom.kernels.link import Buffer, Link, Place


def connect(schedules: Sequence[Schedule], links: Sequence[Link]) -> Schedule:
    """The links' own schedules as one, with the slots that their arrays have in the chain."""
    temporary = max([each.temporary for each in schedules])
    starts, stages = _allot(links, temporary), []
    for schedule, link in zip(schedules, links):
        slots = [
            TEMPORARY - starts[each.buffer] - each.offset if isinstance(each, Place) else each
            for each in link.arrays
        ]
        stages += [_moved(jobs, slots) for jobs in schedule.stages]
        stages.append(Retry(_moved(schedule.retry, slots)))
    size = max([start + buffer.size for buffer, start in starts.items()], default=temporary)
    return Schedule(stages, (), size, [each.packing for each in schedules if each.packing])


def _moved(jobs: Sequence[Job], slots: Sequence[int]) -> list[Job]:
    return [job.on(*[slots[slot] if slot >= 0 else slot for slot in job.slots]) for job in jobs]


def _allot(links: Sequence[Link], first: int) -> dict[Buffer, int]:
    """Give each buffer the lowest start from `first` on that is free for as long as it lives."""
    lives: dict[Buffer, list[int]] = {}
    for turn, link in enumerate(links):
        for each in link.arrays:
            if isinstance(each, Place):
                lives.setdefault(each.buffer, []).append(turn)
    starts: dict[Buffer, int] = {}
    for buffer in sorted(lives, key=lambda each: -each.size):  # The small ones fill the gaps.
        born, last, start = lives[buffer][0], lives[buffer][-1], round_up(first, ALIGNMENT)
        rivals = [each for each in starts if lives[each][0] <= last and born <= lives[each][-1]]
        for rival in sorted(rivals, key=starts.__getitem__):
            if start + buffer.size > starts[rival]:
                start = max(start, starts[rival] + round_up(rival.size, ALIGNMENT))
        starts[buffer] = start
    return starts
