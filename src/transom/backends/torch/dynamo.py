"""Teaches `torch.compile` which sizes are known. Imported only while it traces.

To the code that it traces, a symbolic size passes for an `int`. Each comparison with one would
become a guard, and the function would be compiled again for each size that goes the other way.
"""

import torch
from torch.fx.experimental.symbolic_shapes import has_static_value

from transom.geometry.sizes import Size, known


@torch.compiler.substitute_in_graph(known)
def _known(*sizes: Size) -> bool:
    return all(isinstance(size, int) and has_static_value(size) for size in sizes)
