"""A pytest plugin that skips whatever fails for want of a package that is not installed.

    python -m pytest -p tests.skip_missing

It reads the failure's text, so it also serves tests that start a process of their own.
"""

import re
import sys
from importlib.util import find_spec

import pytest


def _skipped_if_missing(report):
    text = report.longreprtext + report.capstderr if report.failed else ""
    for name in re.findall(r"No module named \\?'(\w+)", text):
        if name not in sys.stdlib_module_names and find_spec(name) is None:
            report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_missing((yield))
