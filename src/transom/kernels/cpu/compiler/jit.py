"""Numba as a front end: it types the kernels and lowers them to LLVM, and stops there.

Left to itself, Numba optimises and assembles every helper, then does so again inside each caller.
That is slow, and wrong for these kernels: assembling rewrites integer addresses in place, into
forms that a second optimisation may take for null pointers and delete.
"""

from collections.abc import Callable
from copy import copy
from functools import cache
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager
from numba.core.registry import CPUDispatcher

#: Numba's other passes are for arrays, closures and exceptions, which the kernels do not have.
_PASSES = (
    untyped_passes.TranslateByteCode,
    untyped_passes.FixupArgs,
    untyped_passes.DeadBranchPrune,
    untyped_passes.GenericRewrites,
    untyped_passes.ReconstructSSA,
    typed_passes.NopythonTypeInference,
    typed_passes.PreLowerStripPhis,
    typed_passes.AnnotateTypes,
    typed_passes.NativeLowering,
    typed_passes.NoPythonBackend,
)


class _Library(JITCodeLibrary):
    """Keeps one function's IR as it was lowered. Numba's own engine never sees it."""

    # Numba would write to a variable of the finished code, and ask for the function's address.
    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


@cache
def _remembering(typing: Any) -> Any:
    """A typing context that types a call once. Numba tries dozens of rules on every `a + b`."""

    @cache
    def resolve(function: Any, *args: Any, **kws: Any) -> Any:
        return typing.resolve_function_type(function, args, kws)

    context = copy(typing)
    context.resolve_function_type = lambda function, args, kws: resolve(
        function, *args, **dict(kws)
    )
    return context


class _FrontEnd(CompilerBase):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(_remembering(typing), target, _Library(target.codegen(), "kernel"), *rest)

    def define_pipelines(self) -> list[Any]:
        pipeline = PassManager("kernel")
        for each in _PASSES:
            pipeline.add_pass(each)
        pipeline.finalize()
        return [pipeline]


def compiled(function: Callable[..., Any], inline: bool = False) -> Any:
    """Make a function part of the kernels. Python cannot call the result."""
    # No fast-math flags: they would let LLVM drop the tests for NaN.
    options = {
        "nopython": True,
        "forceinline": inline,
        "error_model": "numpy",
        "boundscheck": False,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    # Not through `njit`, which NUMBA_DISABLE_JIT turns off for the user's own code.
    dispatcher = CPUDispatcher(function, {}, options, _FrontEnd)
    # Numba would type the function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(types.unliteral, args)), kws)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Any:
    return compiled(function, inline=True)


def lower(function: Any, dtype: str, symbol: str) -> Any:
    """A module of a unit and its helpers, behind the C function `symbol`, which adds any zero."""
    scalar = [getattr(types, dtype)] if dtype else []
    signature = (*scalar, *[types.int64] * (function.py_func.__code__.co_argcount - len(scalar)))
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, False  # Numba's own `min` needs its JIT.
    try:
        function.compile(signature)
    finally:
        config.DISABLE_JIT = disabled
    result = function.overloads[signature]
    words = [f"i64 %word{i}" for i in range(len(signature) - len(scalar))]
    zeros = [f"{result.target_context.get_value_type(kind)} zeroinitializer" for kind in scalar]
    # Numba's functions first take a place for their result and one for an exception.
    arguments = ", ".join(["ptr %result", "ptr %error", *zeros, *words])
    name = result.fndesc.llvm_func_name
    # In LLVM's global context: the garbage collector could free a private one before its module.
    module = binding.parse_assembly(f"""
declare i32 @"{name}"()
define void @{symbol}({", ".join(words)}) {{
  %result = alloca ptr
  %error = alloca ptr
  %status = call i32 @"{name}"({arguments})
  ret void
}}""")
    libraries = [result.library]
    for library in libraries:
        module.link_in(library._final_module, preserve=True)
        callees = dict.fromkeys(library._linking_libraries)
        libraries += [callee for callee in callees if callee not in libraries]
    return module
