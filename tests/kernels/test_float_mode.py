"""Subnormal numbers give one result, whichever thread of whichever library takes a tile."""

from tests.kernels.processes import run

SUBNORMAL = """
    x, w = np.full((8, 64, 64, 32), 1e-39, "f"), np.ones((3, 3, 32, 32), "f")
    def conv(x, w):
        with tr.engine("kernels"):
            return tr.conv(x, w, layout="NHWC", algorithm="direct")
    def values(call): return {int(v > 0) for _ in range(5) for v in np.unique(call().view("i"))}
"""


def test_transom_s_and_pytorch_s_threads_flush_when_the_caller_does():
    code = """
    import torch
    torch.set_num_threads(2)
    tensors = torch.tensor(x), torch.tensor(w)
    for flush in False, True, False:
        torch.set_flush_denormal(flush)
        print(values(lambda: conv(x, w)), values(lambda: conv(*tensors).numpy()))
    print(values(lambda: (tensors[0] * 2).numpy()))
    """
    expected = "{1} {1}\n{0} {0}\n{1} {1}\n{1}\n"
    output = run(SUBNORMAL + code, TRANSOM_NUM_THREADS=2)
    assert "".join([line for line in output.splitlines(True) if line[0] == "{"]) == expected


def test_xla_s_threads_agree():
    code = """
    import jax
    step = jax.jit(conv)
    assert "custom_call" in step.lower(x, w).as_text()
    print(len(values(lambda: np.asarray(step(x, w)))))
    """
    assert run(SUBNORMAL + code).endswith("1\n")
