"""A vector of matrix products side by side: `product`, with a left side of its own in each lane."""

from transom.kernels.code.product import make_product
from transom.kernels.code.vectors import load

lanewise = make_product(1, load)
