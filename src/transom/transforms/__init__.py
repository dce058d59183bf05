"""Differentiation and vectorisation of functions, with one meaning in every library."""

from transom.transforms.derivatives import jvp, vjp
from transom.transforms.vectorization import vectorize

__all__ = ["jvp", "vectorize", "vjp"]
