"""The array libraries of the core tests: NumPy for the kernels, and one for the general path."""

from collections.abc import Callable
from dataclasses import dataclass

import array_api_strict as strict
import numpy as np
import pytest

import transom as tr

# Not the default device, so an array that is made without `device=` fails on first use.
DEVICE = strict.Device("device1")


@dataclass(frozen=True)
class Library:
    name: str
    asarray: Callable
    to_numpy: Callable

    def __repr__(self):
        return self.name

    def check(self, case, **options):
        case.check(case.run(tr, self.asarray), self.to_numpy, **options)


def _from_numpy(array):
    assert type(array) is np.ndarray
    assert array.flags.c_contiguous
    return array


def _from_strict(array):
    assert array.device == DEVICE
    return np.from_dlpack(array.to_device(strict.Device("CPU_DEVICE")))


NUMPY = Library("numpy", lambda array: array, _from_numpy)
STRICT = Library("strict", lambda array: strict.asarray(array, device=DEVICE), _from_strict)

each_library = pytest.mark.parametrize("lib", [NUMPY, STRICT], ids=repr)
