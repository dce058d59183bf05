"""Turns the Numba functions of the kernels into machine code, and loads it.

Numba's own cache would import and initialise Numba in every process, which takes over a second, and
it notices changes in one file only. So the object code is kept by `cache.py` and loaded with
llvmlite alone. It can be, because the kernels use nothing of Numba's runtime.

A unit is a function that is compiled by itself, to a C function of 64-bit integers with no result.
One that does arithmetic has a version for each dtype, and a zero of that as its first argument.
"""

import gc
import importlib
import logging
from contextlib import suppress
from typing import Any, NamedTuple

from transom.kernels.cpu.compiler import cache as disk
from transom.kernels.cpu.support import FLOATS
from transom.kernels.cpu.target import target
from transom.kernels.exclusion import preparing, undisturbed
from transom.spec.epilogue import ACTIVATIONS


class Unit(NamedTuple):
    name: str
    #: The dtype of the elements, or "" for a unit that only moves bytes.
    dtype: str = ""

    @property
    def symbol(self) -> str:
        return "_".join(["transom", *filter(None, self)])


class _Source(NamedTuple):
    #: The module, within `cpu`, that has a function of the unit's name.
    module: str
    #: The units that it calls by name. They are linked, not compiled into each caller.
    links: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = FLOATS
    #: The unit is used only where a microtile can be so many vectors wide.
    panel_vectors: int = 1


_BYTES = ("",)
_ORDERED = ("uint8", "uint16", *FLOATS)
_SOURCES = {
    "run": _Source("runtime.entry_code", (), _BYTES),
    "work": _Source("runtime.entry_code", (), _BYTES),
    "parallel_for": _Source("runtime.thread_pool_code", (), _BYTES),
    "serve": _Source("runtime.thread_pool_code", (), _BYTES),
    **dict.fromkeys(
        ["xla_call", "xla_parallel_for", "xla_helper"], _Source("runtime.xla_code", (), _BYTES)
    ),
    **dict.fromkeys(["openmp_for", "openmp_member"], _Source("runtime.openmp_code", (), _BYTES)),
    "transfer": _Source("tiles.transfer_code", (), _BYTES),
    "copy_region": _Source("tiles.regions_code", ("transfer",), _BYTES),
    **dict.fromkeys(["to_floats", "from_floats"], _Source("tiles.conversion_code", ("transfer",))),
    "swap_bytes": _Source("tiles.conversion_code", ("transfer",), ("uint16",)),
    **dict.fromkeys(["patches", "copy"], _Source("patches.patches_code", ("copy_region",), _BYTES)),
    "fold": _Source("patches.fold_code", ("copy_region", "transfer")),
    "convolve": _Source("conv.problem_code", ("copy_region",), _BYTES),
    "pack_weights": _Source("conv.problem_code", ("copy_region",), _BYTES),
    "gemm": _Source("conv.gemm_code"),
    **dict.fromkeys(
        ["gemm_1", "gemm_2", "gemm_rows_1"],
        _Source("conv.gemm_code"),
    ),
    **dict.fromkeys(
        ["gemm_3", "gemm_4", "gemm_rows_2"], _Source("conv.gemm_code", panel_vectors=4)
    ),
    "direct": _Source("conv.direct_code", ("gemm",)),
    "planar": _Source("conv.planar_code", ("gemm",)),
    "tapwise": _Source("conv.direct_code", ("gemm",)),
    **dict.fromkeys(
        ["depthwise", "grouped", "few_channels", "few_filters", "permute"],
        _Source("conv.depthwise_code"),
    ),
    **dict.fromkeys(
        ["depthwise_grad", "grouped_grad", "few_filters_grad"],
        _Source("conv.depthwise_code", ("permute",)),
    ),
    "winograd": _Source("conv.winograd_code", ("gemm", "winograd_weights")),
    "winograd_weights": _Source("conv.winograd_code"),
    "separable": _Source("separable.separable_code", ("copy_region",)),
    "kernel_grad": _Source("conv.kernel_grad_code", ("copy_region",), _BYTES),
    "direct_grad": _Source("conv.kernel_grad_code", ("gemm",)),
    "add_parts": _Source("conv.kernel_grad_code"),
    **dict.fromkeys(["identity", *ACTIVATIONS], _Source("conv.epilogue_code")),
    **dict.fromkeys(["block_sums", "norm_factors", "normalize"], _Source("norm.group_norm_code")),
    **dict.fromkeys(["maxima", "sums"], _Source("pool.separable_code", ("transfer",))),
    "wide_sums": _Source("pool.separable_code", ("transfer",), ("float32",)),
    **dict.fromkeys(
        ["reduce_tiles", "reduce_bands"], _Source("reduce.tiles_code", ("copy_region",), _BYTES)
    ),
    **dict.fromkeys(
        ["totals", "counted_totals", "counted_extrema"],
        _Source("reduce.reductions_code", ("transfer",)),
    ),
    "extrema": _Source("reduce.reductions_code", ("transfer",), _ORDERED),
    "variances": _Source("reduce.reductions_code", ("transfer",), ("float64",)),
    **dict.fromkeys(["medians", "selections"], _Source("reduce.networks_code", (), _ORDERED)),
    "quantiles": _Source("reduce.networks_code"),
    "histograms": _Source("reduce.histogram_code"),
    "argmax": _Source("pool.argmax_code", ("transfer",)),
    **dict.fromkeys(["max_unpool", "scatter_add"], _Source("pool.unpool_code", ("transfer",))),
}

_log = logging.getLogger("transom.kernels")
_addresses: dict[Unit, int] = {}


def every_unit() -> list[Unit]:
    used = [name for name in _SOURCES if _SOURCES[name].panel_vectors <= target().panel_vectors]
    return [Unit(name, dtype) for name in used for dtype in _SOURCES[name].dtypes]


def load(unit: Unit) -> int:
    """The address of a unit, which is read from the disk or compiled if need be."""
    with preparing:
        if unit not in _addresses:
            for name in _SOURCES[unit.name].links:
                load(Unit(name, "" if _SOURCES[name].dtypes is _BYTES else unit.dtype))
            code = disk.read(unit.symbol)
            if code is None:
                with undisturbed():
                    code = _compile(unit)
                    with suppress(OSError):  # Then the next process compiles it again.
                        disk.write(unit.symbol, code)
            _addresses[unit] = _link(code, unit.symbol)
        return _addresses[unit]


def store(unit: Unit) -> None:
    """Compile a unit unless it is on the disk. Raises `OSError` if it cannot be put there."""
    if disk.read(unit.symbol) is None:
        with undisturbed():
            disk.write(unit.symbol, _compile(unit))


def _compile(unit: Unit) -> bytes:
    _log.info("Compiling the kernel %s", unit.symbol.removeprefix("transom_"))
    collecting = gc.isenabled()
    gc.disable()  # Numba makes millions of objects, and collecting visits a framework's too.
    try:
        return target().machine().emit_object(optimised_module(unit))
    finally:
        if collecting:
            gc.enable()


def closure(unit: Unit, data: int) -> int:
    """The address of a C function `f(x)`, for callers that pass no data of ours and want a result.

    It runs `unit(data, x, result)`, and returns the word that this leaves at `result`, or else 0.
    """
    from llvmlite import binding

    with preparing:
        module = binding.parse_assembly(f"""
define i64 @closure(i64 %x) {{
  %result = alloca i64
  store i64 0, ptr %result
  call void inttoptr (i64 {load(unit)} to ptr)(i64 {data}, i64 %x, ptr %result)
  %word = load i64, ptr %result
  ret i64 %word
}}""")
        return _link(target().machine().emit_object(module), "closure")


def _link(code: bytes, symbol: str) -> int:
    from llvmlite import binding

    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), target().machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    binding.add_symbol(symbol, address)
    engine.detach()  # Never freed: a daemon thread may run the code as the process ends.
    return address


def optimised_module(unit: Unit) -> Any:
    """A unit's LLVM module, in which only the unit itself is visible."""
    from llvmlite import binding

    from transom.kernels.cpu.compiler.jit import lower

    source = importlib.import_module(f"transom.kernels.cpu.{_SOURCES[unit.name].module}")
    module = lower(getattr(source, unit.name), unit.dtype, unit.symbol)
    for value in [*module.functions, *module.global_variables]:
        if value.name != unit.symbol and not value.is_declaration:
            value.linkage = "internal"
    # The loops that matter are vectorised and unrolled by hand; the others had best stay small.
    tuning = binding.PipelineTuningOptions(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = False
    tuning.loop_interleaving = tuning.loop_unrolling = False
    builder = binding.create_pass_builder(target().machine(), tuning)
    builder.getModulePassManager().run(module, builder)
    return module
