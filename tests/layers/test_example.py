"""The Bayesian network of the examples."""

import pytest
import torch

import transom as tr
from examples import bayesian_conv


@pytest.fixture
def one_thread():
    """On operations this small, threads wait for one another longer than they work."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_it_learns_to_read_and_denoise(one_thread):
    scores = bayesian_conv.main(["--epochs", "5"])
    assert scores["accuracy"] > 0.85
    assert scores["pixel error after"] < scores["pixel error before"]
    assert scores["doubt where wrong"] > scores["doubt where right"]


def test_equal_examples_get_different_kernels():
    for convolve in (tr.conv, tr.conv_transpose):
        first, second = bayesian_conv.BayesianConvolution(convolve, 1, 2)(torch.ones(2, 1, 4, 4))
        assert not torch.allclose(first, second)
