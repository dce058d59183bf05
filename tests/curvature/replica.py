"""One of two processes under `DistributedDataParallel`. Its arguments are a rank and a folder."""

import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from tests.curvature.training import backward, batch, network
from transom.curvature.torch import KFAC

SETTINGS = {"lr": 0.05, "factor_every": 2, "decompose_every": 2}
STEPS = 5


def run(rank, wrapped):
    model = DistributedDataParallel(network())
    optimizer = KFAC(model if wrapped else model.module, **SETTINGS)
    for seed in range(STEPS):
        x, labels = [each.chunk(2)[rank] for each in batch(seed)]
        optimizer.zero_grad()
        with model.no_sync():
            backward(model, x[:1], labels[:1], 1 / 4)
        backward(model, x[1:], labels[1:], 3 / 4)
        optimizer.step()
    return model.module.state_dict()


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=5)
    )
    torch.save([run(rank, wrapped) for wrapped in (True, False)], folder / f"{rank}.pt")
    distributed.destroy_process_group()
