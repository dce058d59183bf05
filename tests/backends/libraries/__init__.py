"""One adapter a library. Each module holds a `LIBRARY`, and is imported only when a test needs it.

Run one library's share of the suite with, for example, `pytest tests/backends -k jax`.
For a long run, `CONFORMANCE_SAMPLES` sets the number of generated calls of each operation.
`CONFORMANCE_LIBRARIES` names other adapters to run in place of these, as `make gpu` does.
"""

import os
from importlib import import_module

#: The adapters' modules, one a line.
DIFFERENTIABLE = [
    "torch",
    "torch_device",
    "torch_kernels",
    "jax",
    "jax_device",
    "jax_kernels",
    "tensorflow",
]
FORWARD_ONLY = [
    "openvino",
]  # fmt: skip
if chosen := os.environ.get("CONFORMANCE_LIBRARIES"):
    DIFFERENTIABLE, FORWARD_ONLY = chosen.split(","), []


def load(name):
    library = import_module(f"{__name__}.{name}").LIBRARY
    library.samples = int(os.environ.get("CONFORMANCE_SAMPLES", library.samples))
    return library
