"""The code that other processors get, which needs none of them to be read."""

import re

import pytest
from llvmlite import binding

from tests.kernels.test_other_cpus import python
from transom.kernels.cpu.target import describe

X86, ARM, MAC = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu", "arm64-apple-darwin"


@pytest.fixture(autouse=True)
def _every_target():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@pytest.mark.parametrize(
    ("names", "vector", "panel_vectors"),
    [
        ((X86, "generic"), 16, 2),
        ((X86, "pentium4"), 16, 2),
        ((X86, "znver3"), 32, 2),
        ((X86, "btver2"), 32, 2),
        ((X86, "znver4"), 64, 4),
        ((X86, "skylake-avx512", "-avx512f"), 32, 2),
        (("x86_64-pc-windows-msvc", "alderlake"), 32, 2),
        ((ARM, "generic"), 16, 4),
        ((ARM, "neoverse-v2"), 16, 4),
        ((MAC, "apple-m1"), 16, 4),
    ],
)
def test_the_tile_follows_the_registers(names, vector, panel_vectors):
    found = describe(*names)
    assert (found.vector, found.panel_vectors) == (vector, panel_vectors)


@pytest.mark.parametrize("names", [(X86, "native"), (X86, "i386"), (ARM, "haswell"), (MAC, "m1")])
def test_a_cpu_that_llvm_cannot_compile_for_is_refused(names):
    with pytest.raises(ValueError, match=f"NUMBA_CPU_NAME='{names[1]}'"):
        describe(*names)


@pytest.mark.parametrize("names", [(ARM, "neoverse-n1"), (MAC, "apple-m1")])
def test_on_arm_the_matrix_product_fills_the_registers_without_a_spill_and_a_spin_pauses(names):
    code = python("-m", "tests.kernels.assembly", *names, "gemm_4:float32", "serve")
    blocks = re.split(r"^\.?LBB", code, flags=re.MULTILINE)
    loops = [block for block in blocks if "Inner Loop Header" in block and "fmla" in block]
    assert max([loop.count("fmla") for loop in loops]) == 24  # Of the 32 registers.
    # A block's own loop ends at its first branch.
    bodies = [re.split(r"\n\t(?:b\.|cbn?z)", loop)[0] for loop in loops]
    assert not [body for body in bodies if "Spill" in body or "Reload" in body]
    assert "\tisb" in code
