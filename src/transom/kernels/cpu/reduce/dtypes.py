"""The dtype in which a reduction's vectors hold its elements."""

from transom.kernels.cpu.support import STORED
from transom.spec.dtypes import WHOLE_32, is_integer

#: The dtypes that are compared without conversion, as the unsigned integers of their size.
UNSIGNED = {"bool": "uint8", "int8": "uint8", "int16": "uint16"}
UNSIGNED |= {"uint8": "uint8", "uint16": "uint16"}
#: After so many additions in float32, and a division, a mean of one sign is still within 1e-6.
MOST_ROUNDINGS = 15


def exact_float(dtype: str, result: str, terms: int = 1) -> str:
    """The narrowest float that holds the elements, the result, and a sum of so many integers."""
    exact = terms * 256 ** STORED[dtype] <= WHOLE_32 if is_integer(dtype) else dtype != "float64"
    return "float32" if exact and result != "float64" else "float64"


def selecting_dtype(dtype: str, result: str) -> str:
    """The dtype in which to find a result that is one of the elements, and never missing."""
    if result == dtype and dtype in UNSIGNED:
        return UNSIGNED[dtype]
    return exact_float(dtype, result)
