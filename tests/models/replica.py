"""One of two processes that train an accelerated model together: `replica.py STORE RANK`."""

import copy
import os
import sys

import torch
from torch import distributed, nn

import transom as tr


def main(store, rank):
    if os.name == "posix":  # The loopback interface has no fixed name on Windows.
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Conv2d(8, 2, 1)).double()
    x = torch.randn(4, 3, 12, 12, dtype=torch.float64)
    inside = nn.parallel.DistributedDataParallel(tr.accelerate(copy.deepcopy(model)))
    outside = tr.accelerate(nn.parallel.DistributedDataParallel(copy.deepcopy(model)))
    model(x).square().mean().backward()
    for replica in (inside, outside):
        with tr.engine("kernels"):
            y = replica(x.chunk(2)[rank])
        assert "Recorded" in y.grad_fn.name()
        y.square().mean().backward()
        gradients = [[p.grad for p in each.parameters()] for each in (replica, model)]
        torch.testing.assert_close(*gradients)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
