"""The CPU that the kernels are compiled for: this one, unless Numba's variables name another."""

import os
from functools import cache
from typing import NamedTuple

_AVX512 = (
    "skylake-avx512 cascadelake cooperlake cannonlake icelake tigerlake rocketlake sapphirerapids "
    "emeraldrapids graniterapids diamondrapids znver4 znver5 x86-64-v4"
)
_AVX = (
    "sandybridge ivybridge haswell broadwell skylake alderlake raptorlake meteorlake arrowlake "
    "lunarlake core-avx znver bdver x86-64-v3"
)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    #: The size of a vector register, in bytes.
    vector: int
    #: Vectors in one row of the matrix product's microtile.
    panel_vectors: int
    #: The size of the level 2 cache that such a CPU can be relied on to have, in bytes.
    cache: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))


@cache
def target() -> Target:
    from llvmlite import binding

    cpu, features = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    if cpu is None:
        cpu = binding.get_host_cpu_name()
        if features is None:
            try:
                features = binding.get_host_cpu_features().flatten()
            except RuntimeError:
                features = ""
    if features:
        flags = features.split(",")
        avx512, avx = "+avx512f" in flags, "+avx" in flags
    else:
        avx512, avx = [cpu.startswith(tuple(names.split())) for names in (_AVX512, _AVX)]
    many_registers = avx512 or binding.get_process_triple().startswith(("aarch64", "arm64"))
    return Target(
        binding.get_process_triple(),
        cpu,
        features or "",
        vector=64 if avx512 else 32 if avx else 16,
        panel_vectors=4 if many_registers else 2,
        cache=1 << 20 if avx512 else 1 << 19,
    )
