"""The libraries that transforms and random numbers run on, each imported when a test needs it."""

import importlib
from types import SimpleNamespace

import numpy as np

DIFFERENTIABLE = ["torch", "jax", "tensorflow"]


def load(name):
    """`xp` has `sin`, `matmul` and the like; `trace` is the library's compiler front end."""
    module = importlib.import_module(name)
    if name == "torch":
        return SimpleNamespace(
            name=name,
            xp=module,
            array=lambda x: module.from_numpy(np.array(x)),
            numpy=lambda x: x.detach().resolve_conj().numpy(),
            trace=lambda f: module.compile(f, fullgraph=True, backend="eager"),
            kind=module.Tensor,
        )
    xp, array, trace, kind = {
        "jax": lambda: (module.numpy, module.numpy.asarray, module.jit, module.Array),
        "tensorflow": lambda: (module, module.constant, module.function, module.Tensor),
    }.get(name, lambda: (module, module.asarray, None, type(module.ones(1))))()
    numpy = np.from_dlpack if name == "array_api_strict" else np.asarray
    return SimpleNamespace(name=name, xp=xp, array=array, numpy=numpy, trace=trace, kind=kind)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")
