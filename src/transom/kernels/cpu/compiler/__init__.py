"""From Numba functions to machine code, and the instructions that those functions are made of."""
