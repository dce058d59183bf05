"""`RunningFactor`: its average, its merges, its saved form and its refusals."""

from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from tests.backends import libraries
from transom.curvature import RunningFactor, input_factor

FACTORS = np.random.default_rng(0).standard_normal((4, 1, 3, 3))
WEIGHTS = np.array([8, 2, 5, 1])


def averaged(decay, factors=FACTORS, weights=WEIGHTS):
    running = RunningFactor(decay)
    for factor, weight in zip(factors, weights):
        running.update(factor, weight)
    return running


@pytest.mark.parametrize("decay", [0, 0.5, 0.999, 1])
@pytest.mark.parametrize("steps", [1, 4])
def test_the_value_is_the_weighted_mean_from_the_first_step(decay, steps):
    counts = WEIGHTS[:steps] * float(decay) ** np.arange(steps)[::-1]
    running = averaged(decay, FACTORS[:steps])
    assert_allclose(running.value, np.average(FACTORS[:steps], 0, counts))
    assert running.weight == pytest.approx(counts.sum())


def test_workers_with_unequal_batches_merge_to_the_factor_of_all():
    x = np.random.default_rng(0).standard_normal((3, 7, 6, 2))
    whole, *shares = [
        averaged(0.9, [input_factor(b, 3, layout="NWC") for b in part], [part.shape[1]] * 3)
        for part in (x, x[:, :2], x[:, 2:])
    ]
    merged = RunningFactor(0.9)
    for other in (*shares, RunningFactor(0.9)):
        merged.merge(other)
    assert_allclose(merged.value, whole.value)
    assert merged.weight == pytest.approx(whole.weight)


def test_the_state_aliases_nothing():
    factor = FACTORS[0].copy()
    running = averaged(0.9, [factor])
    state = running.state_dict()
    restored = RunningFactor.from_state_dict(state)
    for array in (factor, running.value, state["value"]):
        array[...] = 0
    assert_array_equal([running.value, restored.value], FACTORS[[0, 0]])


@pytest.mark.parametrize("steps", [0, 2])
def test_a_saved_average_goes_on_as_if_it_had_not_stopped(steps, tmp_path):
    np.savez(tmp_path / "state.npz", **averaged(0.9, FACTORS[:steps]).state_dict())
    with np.load(tmp_path / "state.npz", allow_pickle=False) as state:
        running = RunningFactor.from_state_dict(state)
    for factor, weight in zip(FACTORS[steps:], WEIGHTS[steps:]):
        running.update(factor, weight)
    assert_equal(running.state_dict(), averaged(0.9).state_dict())


def test_the_first_saved_form_still_loads():
    with np.load(Path(__file__).parent / "data" / "running-factor-1.npz") as state:
        running = RunningFactor.from_state_dict(state)
    assert (running.decay, running.weight) == (0.75, 8)
    assert_array_equal(running.value, np.float32([[[4, 1], [1, 2]]]), strict=True)
    running.update(np.zeros((1, 2, 2)), 2)
    assert running.value.tolist() == [[[3, 0.75], [0.75, 1.5]]]


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_frameworks_keep_their_arrays_across_a_restore(name):
    lib = libraries.load(name)
    *first, last = [lib.asarray(factor.astype("float32")) for factor in FACTORS]
    running = RunningFactor.from_state_dict(averaged(0.9, first).state_dict())
    running.update(last)
    with pytest.raises(ValueError, match="NaN"):
        running.update(last * np.nan)
    assert_allclose(lib.to_numpy(running.value), averaged(0.9).value, atol=1e-6)


def test_torch_factors_lose_their_history_and_gain_precision():
    value = averaged(0.9, [torch.ones(1, 2, 2, dtype=torch.bfloat16, requires_grad=True)]).value
    assert (value.requires_grad, value.dtype) == (False, torch.float32)


def test_tracers_and_a_second_framework_are_refused():
    with pytest.raises(TypeError, match="is being traced"):
        jax.jit(RunningFactor(0.9).update)(FACTORS[0])
    with pytest.raises(TypeError, match="factor belongs to JAX, but the average so far to PyTorch"):
        averaged(0.9, [torch.ones(1, 2, 2), jax.numpy.ones((1, 2, 2))])


@pytest.mark.parametrize(
    ("method", "args", "error", "message"),
    [
        ("update", [FACTORS[0] * np.nan], ValueError, "holds NaN or infinity"),
        ("update", [FACTORS[0] * np.inf], ValueError, "holds NaN or infinity"),
        ("update", [np.ones((1, 1, 1))], ValueError, r"shape \(1, 1, 1\).*has \(1, 3, 3\)"),
        ("update", [FACTORS[0], 0], ValueError, "weight=0"),
        ("update", [FACTORS[0], np.inf], ValueError, "weight=inf"),
        ("update", [FACTORS[0], True], TypeError, "weight=True"),
        ("update", [None], TypeError, "factor=None"),
        ("merge", [FACTORS[0]], TypeError, "not a RunningFactor"),
        ("merge", [averaged(0.5)], ValueError, "decay=0.5"),
        ("merge", [averaged(0.9, FACTORS[..., :2])], ValueError, "other has shape"),
    ],
)
def test_a_refusal_leaves_the_state_whole(method, args, error, message):
    running = averaged(0.9)
    with pytest.raises(error, match=message):
        getattr(running, method)(*args)
    assert_equal(running.state_dict(), averaged(0.9).state_dict())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*Upgrade"),
        ({"decay": 1.5}, "decay=1.5"),
        ({"weight": -1}, r"state\['weight'\]=-1"),
        ({"weight": 0}, "its weight is 0"),
        ({"value": np.array([np.nan])}, "NaN"),
        ({"value": None}, "no 'value'"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    state = averaged(0.9).state_dict() | change
    with pytest.raises(ValueError, match=message):
        RunningFactor.from_state_dict({k: v for k, v in state.items() if v is not None})


def test_there_is_no_value_before_the_first_update():
    with pytest.raises(ValueError, match="no value yet"):
        _ = RunningFactor(0.9).value


def test_an_average_on_another_device_reaches_its_state():
    import array_api_strict as xp

    running = RunningFactor(0.5)
    running.update(xp.full((1, 2, 2), 3.0, device=xp.Device("device1")))
    assert running.state_dict()["value"].tolist() == [[[3, 3], [3, 3]]]
