import pytest

from tests.backends import libraries

pytest.register_assert_rewrite("tests.backends.calls")

#: The search for doctests would import it.
collect_ignore = ["two_devices.py"]


@pytest.fixture(params=[*libraries.DIFFERENTIABLE, *libraries.FORWARD_ONLY])
def lib(request):
    """Each library's adapter."""
    return libraries.load(request.param)


@pytest.fixture(params=libraries.DIFFERENTIABLE)
def autodiff(request):
    """The adapter of each library that has gradients."""
    return libraries.load(request.param)
