"""Settings that every test shares."""

import pytest
from hypothesis import HealthCheck, settings

from tests.namespaces import DIFFERENTIABLE, load

pytest.register_assert_rewrite("tests.cases")

# No deadline, because a first call compiles.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(params=DIFFERENTIABLE)
def framework(request):
    return load(request.param)


@pytest.fixture(params=["numpy", "array_api_strict", *DIFFERENTIABLE])
def lib(request):
    return load(request.param)
