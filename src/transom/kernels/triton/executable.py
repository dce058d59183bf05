"""A call's launches with their compiled kernels, ready to run on the current GPU and stream."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import triton
from triton.compiler import ASTSource

from transom.kernels.triton import gram_code, quantile_code, reduce_code, windows_code
from transom.kernels.triton.arguments import Launch, Schedule
from transom.kernels.triton.grid import VECTOR

_KERNELS = {
    "patches": windows_code.patches,
    "reduce": reduce_code.reduce,
    "quantile": quantile_code.quantile,
    "gram": gram_code.gram,
}


class Executable:
    """A call for one device, and for sources of one dtype and one set of strides.

    `schedule(aligned)` gives its launches, where every address is a multiple of `VECTOR` or not.
    """

    def __init__(self, schedule: Callable[[bool], Schedule], device: int) -> None:
        self._schedule, self._device = schedule, device
        self._runners: dict[bool, list[tuple[Callable[..., None], Launch]]] = {}
        #: The bytes that a launch needs to work in.
        self.workspace = schedule(True).workspace

    def launch(self, addresses: Sequence[int]) -> None:
        """Run on a workspace, the source, the result, and any indices or element for padding."""
        aligned = not any(address % VECTOR for address in addresses)
        if aligned not in self._runners:
            launches = self._schedule(aligned).launches
            self._runners[aligned] = [(_runner(each, self._device), each) for each in launches]
        for runner, each in self._runners[aligned]:
            own = tuple([addresses[which] + offset for which, offset in each.arrays])
            runner(own, *each.numbers, each.variant)


def _runner(launch: Launch, device: int) -> Callable[..., None]:
    if triton.knobs.runtime.interpret:
        return _KERNELS[launch.kernel][launch.programs, 1, 1]
    # Triton's own dispatch would compile again whenever a size became 1 or a multiple of 16.
    alike = launch._replace(
        programs=0, numbers=_each(launch.numbers, 0), arrays=_each(launch.arrays, 0)
    )
    return _compiled(alike, device)[launch.programs, 1, 1]


@cache
def _compiled(launch: Launch, device: int) -> Any:
    """Kept for each device, since a kernel belongs to the one that it is first run on."""
    return compile_for(None, launch)


def compile_for(target: Any, launch: Launch) -> Any:
    """The kernel of a launch, for a `GPUTarget`, or for the current GPU if that is `None`."""
    kernel, variant = _KERNELS[launch.kernel], launch.variant
    numbers = _each(launch.numbers, "i64" if variant.offset == "int64" else "i32")
    types = ("i64",) * len(launch.arrays), *numbers, "constexpr"
    source = ASTSource(kernel, dict(zip(kernel.arg_names, types)), {"V": variant})
    return triton.compile(source, target, {"num_warps": variant.warps})


def _each(numbers: Any, value: Any) -> Any:
    """Tuples of the same kinds and lengths, with `value` in place of each number."""
    if not isinstance(numbers, tuple):
        return value
    return getattr(numbers, "_make", tuple)([_each(part, value) for part in numbers])
