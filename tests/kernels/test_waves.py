"""A kernel gradient whose sums are too long for one task each."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import transom as tr
from tests import reference
from transom.kernels import Operand
from transom.kernels.cpu import executable
from transom.kernels.cpu.conv import kernel_grad
from transom.kernels.cpu.conv.programs import kernel_gradient
from transom.spec import operations
from transom.spec.cache import recall


def gradient_job(shape, grad_shape, window, **settings):
    op = operations.CONV_KERNEL_GRAD
    call = operations.plan_from_shapes(op, shape, grad_shape, window, **settings).call
    operands = [Operand("float32", 4, (4,) * (call.rank + 2))] * 2
    return kernel_gradient(call, operands, [4] * len(call.result_shape)).stages[0][0]


@pytest.mark.parametrize(
    ("shape", "grad_shape", "window"),
    [
        ((1, 3000, 3000, 1), (1, 2000, 2000, 1), 1001),
        ((4096, 58, 58, 512), (4096, 56, 56, 512), 3),
        ((1, 2 * 10**7, 1), (1, 10**7 + 1, 1), 10**7),
    ],
)
def test_no_task_keeps_ctrl_c_waiting(shape, grad_shape, window):
    job = gradient_job(shape, grad_shape, window, layout="N*C")
    assert job.cycles > 10**11 and job.cycles / job.tasks < 10**9


@pytest.mark.parametrize("patch_layout", ["DHWdhw", "dhwDHW"])
def test_a_huge_window_does_not_cut_a_fold_into_crumbs(patch_layout, monkeypatch):
    jobs, schedule = [], executable.fold
    monkeypatch.setattr(executable, "fold", lambda *a: jobs.append(schedule(*a)) or jobs[-1])
    settings = {"layout": "DHW", "stride": 32, "patch_layout": patch_layout}
    x = np.random.default_rng(0).integers(0, 9, (64, 64, 96)).astype("float32")
    y = tr.fold(tr.patches(x, 64, **settings), 64, output_size=x.shape, **settings)
    assert_array_equal(y, x * np.repeat([1, 2, 1], 32))
    assert 0 < sum(job.tasks for job in jobs) < 1000


@pytest.mark.parametrize(("channels", "filters", "groups"), [(5, 7, 1), (6, 36, 2), (19, 19, 19)])
@pytest.mark.parametrize(("layout", "room"), [("NHWC", 0), ("NCHW", 12_000)])
def test_tasks_that_take_turns_give_the_whole_sum(
    monkeypatch, layout, channels, filters, groups, room
):
    monkeypatch.setattr(kernel_grad, "LONG", 1000)
    monkeypatch.setattr(kernel_grad, "_PARTIAL_BYTES", room)
    rng = np.random.default_rng(0)
    sizes = [{"N": 6, "H": 70, "W": 61, "C": count} for count in (channels, filters)]
    x, grad = [rng.integers(-3, 4, [size[a] for a in layout]).astype("f") for size in sizes]
    settings = {"layout": layout, "padding": "same", "groups": groups}
    job = gradient_job(x.shape, grad.shape, 3, **settings)
    assert room or job.tasks > job.wave > 0
    recall.cache_clear()
    found = tr.conv_kernel_grad(x, grad, 3, **settings)
    assert_array_equal(found, reference.conv_kernel_grad(x, grad, 3, **settings))
