"""Turns the Numba functions in `code/` into machine code, and loads it.

Numba's own cache would import and initialise Numba in every process, which takes over a second, and
it notices changes in one file only. So the object code is kept by `cache.py` and loaded with
llvmlite alone. It can be, because the kernels use nothing of Numba's runtime.

A unit is the function `code.<name>.<name>`. Its arguments are 64-bit integers, after a first one
of the element type if it has a version for each.
"""

import ctypes
import importlib
import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from transom.kernels import cache as disk
from transom.kernels.cpu.target import target
from transom.kernels.threads import preparing

#: The units that each unit calls. They are compiled once and linked, not compiled into each caller.
UNITS: dict[str, tuple[str, ...]] = {
    "tasks": (),
    "entry": ("tasks",),
    "serve": ("tasks",),
    "transfer": (),
    "exchange": ("transfer",),
    "product": (),
    "patches": ("exchange",),
    "fold": ("exchange",),
    "direct": ("exchange", "product"),
    "depthwise": ("exchange",),
    "winograd": ("exchange", "product"),
    "kernel_grad": ("exchange", "product"),
    "lanewise": (),
    "depthwise_grad": ("exchange", "lanewise"),
    "pool": ("transfer",),
    "locate": ("transfer",),
    "unpool": ("transfer",),
}
#: These do no arithmetic on the elements.
UNTYPED = ("tasks", "entry", "serve", "transfer", "exchange", "patches")

_log = logging.getLogger("transom.kernels")
_addresses: dict[str, int] = {}


def symbol(name: str, dtype: str) -> str:
    return f"transom_{name}" if name in UNTYPED else f"transom_{name}_{dtype}"


@cache
def function(name: str, *kinds: Any) -> Callable[..., int]:
    """An untyped unit, for Python to call with these `ctypes`. It releases the interpreter lock."""
    pointer = ctypes.c_void_p
    unit = ctypes.CFUNCTYPE(ctypes.c_int32, pointer, pointer, *kinds)(load(name, ""))
    # Numba's functions first take a place for their result and one for an exception.
    unused = ctypes.cast((ctypes.c_int64 * 2)(), pointer)
    return partial(unit, unused, unused)


def load(name: str, dtype: str) -> int:
    """The address of a unit, which is read from the disk or compiled if need be."""
    from llvmlite import binding

    key = symbol(name, dtype)
    with preparing:
        if key not in _addresses:
            for needed in UNITS[name]:
                load(needed, dtype)
            code = disk.read(key)
            if code is None:
                _log.info("Compiling the kernel %s", key.removeprefix("transom_"))
                code = _machine().emit_object(optimised_module(name, dtype))
                disk.write(key, code)
            engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
            engine.add_object_file(binding.ObjectFileRef.from_data(code))
            engine.finalize_object()
            address = engine.get_function_address(key)
            engine.detach()  # Never freed: a daemon thread may run the code as the process ends.
            binding.add_symbol(key, address)
            _addresses[key] = address
        return _addresses[key]


def _machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=target().cpu, features=target().features, opt=3, codemodel="jitdefault", jit=True
    )


def optimised_module(name: str, dtype: str) -> Any:
    """A unit's LLVM module, in which only the unit itself is visible."""
    from llvmlite import binding

    from transom.kernels.cpu.compiler.jit import lower

    source = getattr(importlib.import_module(f"transom.kernels.code.{name}"), name)
    text, entry = lower(source, None if name in UNTYPED else dtype)
    # In LLVM's global context: the garbage collector could free a private one before its module.
    module = binding.parse_assembly(text)
    for value in [*module.functions, *module.global_variables]:
        if value.name == entry:
            value.name, value.linkage = symbol(name, dtype), "external"
        elif not value.is_declaration:
            value.linkage = "internal"
    # The loops that matter are vectorised and unrolled by hand; the others had best stay small.
    tuning = binding.PipelineTuningOptions(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = tuning.loop_unrolling = False
    builder = binding.create_pass_builder(_machine(), tuning)
    builder.getModulePassManager().run(module, builder)
    return module
