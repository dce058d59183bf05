"""Numba as a front end: it types the kernels and lowers them to LLVM, and stops there.

Left to itself, Numba optimises and assembles every helper, then does so again inside each caller.
That is slow, and wrong for these kernels: assembling rewrites integer addresses in place, into
forms that a second optimisation may take for null pointers and delete.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding
from numba import config, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher


class _Library(JITCodeLibrary):
    """Keeps a function's IR as it was lowered, and gives Numba's own engine nothing to assemble."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._shared_module = self._final_module.clone()
        for kept, dropped in zip(self._shared_module.functions, self._final_module.functions):
            if not kept.is_declaration:
                dropped.linkage = "internal"
                if kept.linkage == binding.Linkage.external:
                    kept.linkage = "linkonce_odr"
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        builder = binding.create_pass_builder(self._codegen._tm, binding.PipelineTuningOptions())
        passes.run(self._final_module, builder)


class _FrontEnd(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        super().__init__(typing, target, _Library(target.codegen(), "kernel"), *rest)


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


def lower(function: Any, dtype: str, symbol: str) -> str:
    """The IR of a unit and its helpers, behind the C function `symbol`, which supplies any zero."""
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
    return f"""{result.library._shared_module}
define void @{symbol}({", ".join(words)}) {{
  %result = alloca ptr
  %error = alloca ptr
  %status = call i32 @"{result.fndesc.llvm_func_name}"({arguments})
  ret void
}}"""
