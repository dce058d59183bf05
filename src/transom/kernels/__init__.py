"""Compiled kernels for NumPy arrays."""

from typing import Any

from transom.geometry.call import Call


def unsupported(call: Call, dtype: str) -> str | None:
    return "no kernel serves it"


def run(call: Call, *arrays: Any) -> Any:
    raise NotImplementedError(call.op)
