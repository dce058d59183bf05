"""One adapter a library. Each module holds a `LIBRARY`, and is imported only when a test needs it.

Run one library's share of the suite with, for example, `pytest tests/frameworks -k jax`.
"""

from importlib import import_module

#: The adapters' modules, one a line.
DIFFERENTIABLE = [
    "torch",
    "torch_device",
    "jax",
    "jax_device",
    "tensorflow",
]
FORWARD_ONLY = [
    "openvino",
]  # fmt: skip


def load(name):
    return import_module(f"{__name__}.{name}").LIBRARY
