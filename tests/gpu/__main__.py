"""Run the device tests for PyTorch and JAX, and then the benchmark table "GPUs"."""

import os
import subprocess
import sys
from importlib.util import find_spec

#: For each framework: code that fails without a GPU, the adapters, and the tests of its own.
FRAMEWORKS = {
    "torch": (
        "import torch; torch.zeros(1, device='cuda')",
        ["torch_cuda", "torch_triton"],
        ["tests/gpu/on_triton.py", "tests/gpu/on_torch.py"],
    ),
    "jax": ("import jax; jax.devices('gpu')", ["jax_cuda"], ["tests/gpu/on_jax.py"]),
}
SUITE = [f"tests/backends/test_{name}.py" for name in ("conformance", "contract", "gradients")]
NEEDED = ("numba", "array_api_compat", "proclimits", "pytest", "xdist", "hypothesis", "torch")


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], **options).returncode


def main():
    # Each worker's JAX would take most of the GPU's memory for itself.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    found = {}
    for name, (probe, *rest) in FRAMEWORKS.items():
        if python("-c", probe, capture_output=True) == 0:
            found[name] = rest
        else:
            print(f"{name} is not installed for {sys.executable}, or it sees no GPU.")
    if not found:
        sys.exit("There is no GPU to test on, so nothing was run. `make test` needs none.")
    needed = [*NEEDED, *["triton"] * ("torch" in found)]
    if missing := [name for name in needed if not find_spec(name)]:
        sys.exit(f"The GPU tests need {', '.join(missing)}. Install that for {sys.executable}.")
    os.environ["CONFORMANCE_LIBRARIES"] = ",".join(n for names, _ in found.values() for n in names)
    files = [file for _, own in found.values() for file in own]
    workers = ["-n", "auto", "--maxprocesses", "12"]
    failed = python("-m", "pytest", "-q", *workers, *files, *SUITE, *sys.argv[1:])
    if "torch" in found:
        failed |= python("-m", "benchmarks", "--tables", "gpu", "--markdown", "--no-chart")
    return failed


if __name__ == "__main__":
    sys.exit(main())
