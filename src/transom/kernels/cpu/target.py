"""The CPU that the kernels are compiled for: this one, unless Numba's variables name another."""

import os
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from transom.kernels.exclusion import undisturbed

#: What LLVM makes of this shows which registers and instructions it believes a CPU to have.
_PROBE = """
define <16 x float> @probe(ptr %p) {
  %word = load atomic i64, ptr %p acquire, align 8
  %vector = load <16 x float>, ptr %p
  %sum = fadd <16 x float> %vector, %vector
  ret <16 x float> %sum
}"""


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    #: The size of a vector register, in bytes.
    vector: int = 16
    #: Vectors in one row of the matrix product's microtile.
    panel_vectors: int = 2
    #: The size of the level 2 cache that such a CPU can be relied on to have, in bytes.
    cache: int = 1 << 19

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def machine(self) -> Any:
        """A new code generator."""
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        return binding.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, codemodel="jitdefault", jit=True
        )


@cache
@undisturbed()
def target() -> Target:
    from llvmlite import binding

    cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if cpu is None:
        cpu = binding.get_host_cpu_name()
        if features is None:
            with suppress(RuntimeError):
                features = binding.get_host_cpu_features().flatten()
    return describe(binding.get_process_triple(), cpu, features or "")


def describe(triple: str, cpu: str, features: str = "") -> Target:
    """The target that LLVM knows by these names."""
    from llvmlite import binding

    found = Target(triple, cpu, features)
    if found.is_x86:  # LLVM would end the process for a CPU without this, such as an unknown one.
        found = found._replace(features=f"{features},+64bit".lstrip(","))
    code = found.machine().emit_assembly(binding.parse_assembly(_PROBE))
    if "__atomic_load" in code or "__addsf3" in code:  # Calls in place of instructions.
        raise ValueError(
            f"NUMBA_CPU_NAME={cpu!r} is not a 64-bit CPU that LLVM knows for {triple}. Unset it "
            "to compile for this machine, or set it to 'generic' for code that runs on any."
        )
    if "zmm" in code:
        return found._replace(vector=64, panel_vectors=4, cache=1 << 20)
    if "ymm" in code:
        return found._replace(vector=32)
    return found._replace(panel_vectors=4) if found.is_arm else found
