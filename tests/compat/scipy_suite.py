"""Runs SciPy's own tests of its filters on `compat.ndimage`, and counts those that call it.

    python -m tests.compat.scipy_suite [more arguments for pytest]

It fails if a test fails that is not explained below, or if fewer than 97% pass.
"""

import os
import sys
from functools import wraps

import pytest

#: The tests that cannot pass, and why.
EXPLAINED = {
    "test_gauss03": "It wants a float32 image's total kept to 3e-8, which takes float64 weights.",
    "test_multiple_modes_sequentially": "It wants the last bit of two passes, where one is made.",
    "test_gaussian_filter_float16": "It wants float16 to be refused, which Transom filters.",
}


class Substitution:
    """A pytest plugin that puts Transom's functions in the place of SciPy's."""

    def __init__(self):
        self.called, self.passed, self.failed = False, [], []

    def pytest_configure(self):
        import scipy.ndimage
        from scipy._lib._array_api import xp_capabilities_table

        from transom.compat import ndimage

        for name in ndimage.__all__:
            ours = self.watched(getattr(ndimage, name))
            # The tests' decorators look up each function's array libraries.
            xp_capabilities_table[ours] = xp_capabilities_table[getattr(scipy.ndimage, name)]
            setattr(scipy.ndimage, name, ours)

    def watched(self, function):
        @wraps(function)
        def call(*args, **kwargs):
            self.called = True
            return function(*args, **kwargs)

        return call

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and self.called and not report.skipped:
            (self.passed if report.passed else self.failed).append(report.nodeid.split("::")[-1])
        self.called = False


def main(arguments):
    plugin = Substitution()
    suite = ["--pyargs", "scipy.ndimage.tests.test_filters", "-k", "not VectorizedFilter"]
    options = ["-c", os.devnull, "-p", "no:cacheprovider", "-q", "--tb=line", "--disable-warnings"]
    pytest.main([*suite, *options, *arguments], [plugin])
    count = len(plugin.passed) + len(plugin.failed)
    print(f"Of {count} tests that call compat.ndimage, {len(plugin.passed)} pass.")
    reasons = {name: EXPLAINED.get(name.partition("[")[0]) for name in plugin.failed}
    for name, reason in reasons.items():
        print(f"{name}: {reason or 'This failure is not explained.'}")
    return not (count and len(plugin.passed) >= 0.97 * count and all(reasons.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
