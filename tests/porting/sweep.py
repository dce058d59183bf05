"""Seeded calls in each library's own terms, and the real libraries to run them.

`TRANSOM_SWEEP=20 pytest tests/porting tests/compat` runs twenty times as many.
"""

import os
import random
import warnings
from dataclasses import dataclass
from importlib import import_module

import numpy as np

SCALE = float(os.environ.get("TRANSOM_SWEEP", "1"))
CHANNELS_FIRST = ("torch", "jax", "onnx")
LIBRARIES = ("torch", "tensorflow", "keras", "jax", "onnx", "transom")
OPERATIONS = ("conv", "conv_transpose", "max_pool", "avg_pool", "patches")


class Draw(random.Random):
    """Windows 1 to 5, strides 1 to 4, dilations 1 to 3, and odd and even sizes."""

    def start(self, ranks=(1, 1, 2, 2, 2, 3)):
        self.rank = self.choice(ranks)
        self.window = self.each(1, 5 if self.rank < 3 else 3)
        self.stride = self.each(1, self.choice([1, 2, 4, 4]))
        self.dilation = self.each(1, self.choice([1, 1, 3]))
        self.extent = [(k - 1) * d + 1 for k, d in zip(self.window, self.dilation)]
        self.sizes = [self.randint(max(e - 2, 1), e + 6) for e in self.extent]
        self.groups = self.choice([1, 1, 2, 3])
        return self

    def each(self, least, most):
        return tuple(self.randint(least, most) for _ in range(self.rank))

    def pairs(self, least=0, most=4):
        return list(zip(self.each(least, most), self.each(least, most)))

    def flag(self):
        return self.random() < 0.5

    def array(self, *shape):
        """Small whole numbers, so that sums are exact and any shift shows."""
        return np.random.default_rng(self.getrandbits(32)).integers(-9, 10, shape).astype("float32")

    def image(self, channels, first):
        return (
            self.array(2, channels, *self.sizes) if first else self.array(2, *self.sizes, channels)
        )

    def leaves_gaps(self):
        return any(s > k for s, k in zip(self.stride, self.window))


@dataclass
class Call:
    library: str
    op: str
    x: np.ndarray
    kernel: np.ndarray | None
    settings: dict

    def __repr__(self):
        shapes = self.x.shape, getattr(self.kernel, "shape", None)
        return f"{self.library} {self.op} {shapes} {self.settings}"

    @property
    def arrays(self):
        return (self.x,) if self.kernel is None else (self.x, self.kernel)

    @property
    def rank(self):
        return self.x.ndim - 2

    def real(self):
        return np.asarray(import_module(f"{__package__}.real.{self.library}").run(self))


def accepted(seed, count, attempt):
    """Yield `count` results of `attempt(draw)`, passing over what the real library refuses."""
    draw, count = Draw(seed), max(round(count * SCALE), 1)
    for _ in range(40 * count):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found = attempt(draw.start())
        except Exception as error:
            # Each library has error classes of its own; a fault in the test has one of these.
            if isinstance(error, NameError | AttributeError | ImportError | KeyError):
                raise
            refusal = error
            continue
        if found is not None:
            yield found
            count -= 1
            if not count:
                return
    raise AssertionError(f"The real library refuses nearly every call, the last with {refusal!r}")


def calls(library, op, count):
    """Yield calls that the real library computes rightly, each with its result."""
    module = import_module(f"{__package__}.real.{library}")

    def attempt(draw):
        found = module.draw(op, draw)
        if found is None:
            return None
        call = Call(library, op, *found)
        result = call.real()
        return (call, result) if result.size else None

    return accepted(f"{library} {op}", count, attempt)


def assert_same(actual, expected, about=""):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), about
    if expected.dtype.kind == "f":
        # For a window with no element, some libraries give -inf and some the lowest float.
        lowest = np.finfo(expected.dtype).min
        actual, expected = np.maximum(actual, lowest), np.maximum(expected, lowest)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-4, err_msg=str(about))
