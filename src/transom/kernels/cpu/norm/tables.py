"""The table that the three stages of a norm share."""

from typing import Any, NamedTuple

#: The rows of a block, which one task sums in the arrays' own dtype.
BLOCK_ROWS = 128


class NormTable(NamedTuple):
    """An example is `rows` of `width` bytes, each of whole vectors and of whole positions."""

    rows: int
    width: int
    #: The blocks of one example.
    blocks: int
    channels: int
    groups: int
    #: A list of one 64-bit float.
    eps: Any
    has_weight: int
    weight_stride: int
    bias_stride: int
    has_residual: int
    #: An `EpilogueTable`, or 0.
    epilogue: Any
