from dataclasses import replace

import pytest

from transom.curvature import factors, gradients
from transom.curvature.budget import Budget

pytest.register_assert_rewrite("tests.curvature.definitions")


@pytest.fixture
def force(monkeypatch):
    """Send small calls the way of large ones: by lags and the Gram form or not, and in pieces."""
    budget_of = Budget.of

    def apply(shortcuts, **limits):
        def prefers_gram(call, budget):
            return shortcuts and not limits and gradients.known(*call.positions)

        monkeypatch.setattr(factors, "_prefers_lags", lambda *_: shortcuts)
        monkeypatch.setattr(gradients, "_prefers_gram", prefers_gram)
        monkeypatch.setattr(Budget, "of", lambda *args: replace(budget_of(*args), **limits))

    return apply
