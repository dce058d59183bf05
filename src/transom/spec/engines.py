"""The setting that says whether calls run on Transom's kernels."""

import os
from contextvars import ContextVar

from transom.geometry.arguments import option

AUTO, NATIVE, KERNELS = ENGINES = ("auto", "native", "kernels")

#: The engines that this thread or task has entered, the innermost last.
entered: ContextVar[tuple[str, ...]] = ContextVar("transom.engine", default=())
#: Those entered in a function that torch.compile is tracing, which cannot follow a `ContextVar`.
#: The list changes only in the compiler's own model of it.
traced: list[str] = []
#: Read once, since looking at the environment would take a tenth of a tiny call.
_DEFAULT = os.environ.get("TRANSOM_ENGINE", "").strip() or AUTO


def current() -> str:
    """The engine of this thread or task."""
    names = entered.get()
    if names:
        return names[-1]
    return _DEFAULT if _DEFAULT in ENGINES else option("TRANSOM_ENGINE", _DEFAULT, ENGINES)


# What `torch.compiler.assume_constant_result` sets, without the import: run it, don't trace it.
current._dynamo_marked_constant = True  # type: ignore[attr-defined]
