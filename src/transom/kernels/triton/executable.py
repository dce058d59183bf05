"""A call's launches with their compiled kernels, ready to run on the current GPU and stream."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import triton
from triton.compiler import ASTSource

from transom.kernels.operand import Operand
from transom.kernels.triton import code
from transom.kernels.triton.arguments import Dim, Launch, Span, Variant
from transom.kernels.triton.grid import VECTOR
from transom.kernels.triton.schedule import schedule
from transom.spec.call import Call


class Executable:
    """A call for one device, and for sources of one dtype and one set of strides."""

    def __init__(self, call: Call, source: Operand, fills: bool, device: int) -> None:
        self._schedule, self._device = partial(schedule, call, source, fills), device
        self._runners: dict[bool, list[tuple[Callable[..., None], Launch]]] = {}
        #: The bytes that a launch needs to work in.
        self.workspace = self._schedule(True).workspace

    def launch(self, addresses: Sequence[int]) -> None:
        """Run on a workspace, the source, the result, and any indices or element for padding."""
        aligned = not any(address % VECTOR for address in addresses)
        if aligned not in self._runners:
            launches = self._schedule(aligned).launches
            self._runners[aligned] = [(_runner(each, self._device), each) for each in launches]
        for runner, each in self._runners[aligned]:
            own = tuple([addresses[which] + offset for which, offset in each.arrays])
            runner(own, each.places, each.dims, each.spans, each.lane_strides, each.variant)


def _runner(launch: Launch, device: int) -> Callable[..., None]:
    programs = -(-launch.places // launch.variant.block), 1, 1
    if triton.knobs.runtime.interpret:
        return getattr(code, launch.kernel)[programs]
    return _compiled(launch.kernel, launch.variant, len(launch.arrays), len(launch.dims), device)[
        programs
    ]


@cache
def _compiled(kernel: str, variant: Variant, arrays: int, dims: int, device: int) -> Any:
    """Kept for each device, since a kernel belongs to the one that it is first run on."""
    return compile_for(None, kernel, variant, arrays, dims)


def compile_for(target: Any, kernel: str, variant: Variant, arrays: int, dims: int) -> Any:
    """A kernel for so many arrays and dims, on a `GPUTarget`, or on the current GPU for `None`.

    Triton's own dispatch would compile again whenever a size became 1 or a multiple of 16.
    """
    number: Any = "i64" if variant.offset == "int64" else "i32"
    signature = {
        "addresses": ("i64",) * arrays,
        "count": number,
        "dims": (Dim(*[number] * len(Dim._fields)),) * dims,
        "spans": (Span(*[number] * len(Span._fields)),) * len(variant.slides),
        "lane_strides": (number, number),
        "V": "constexpr",
    }
    source = ASTSource(getattr(code, kernel), signature, {"V": variant})
    return triton.compile(source, target, {"num_warps": variant.warps})
