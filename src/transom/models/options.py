"""What the caller of `accelerate` or `torch.compile` has chosen for a whole model."""

from typing import NamedTuple

from transom.geometry.arguments import option


class Options(NamedTuple):
    engine: str
    winograd: bool


def allows_winograd(algorithm: str) -> bool:
    """Read the argument `algorithm`."""
    return option("algorithm", algorithm, ("auto", "direct")) == "auto"
