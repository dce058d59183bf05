"""A pytest plugin that makes the other backends' libraries look uninstalled.

So an import of one fails the tests, and Keras does not spend seconds importing them itself.
"""

import os
import sys
from importlib.machinery import PathFinder

BACKEND = os.environ["KERAS_BACKEND"]
# Keras's NumPy backend borrows from JAX.
HIDDEN = {"tensorflow", "jax", "torch"} - {"jax" if BACKEND == "numpy" else BACKEND}


class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in HIDDEN else super().find_spec(name, path, target)


sys.meta_path[sys.meta_path.index(PathFinder)] = Finder

# The programs here are tiny, and optimising them would take most of the time.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
