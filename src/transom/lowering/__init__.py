"""Each algorithm once, on canonical arrays, over the primitives of any backend."""
