"""Zarr to Zarr on a real cluster of two processes, one of which is killed on the way."""

import re

import dask.array as da
import numpy as np
import psutil
import pytest
import zarr
from distributed import Client, Event, LocalCluster, wait
from numpy.testing import assert_array_equal

import transom as tr
from tests.test_manual import ROOT, blocks

RNG = np.random.default_rng(0)
IMAGE = RNG.integers(-9, 10, (96, 64, 2)).astype("float32")
KERNEL = RNG.integers(-3, 4, (5, 5, 2, 3)).astype("float32")


def pipeline(x):
    features = tr.conv(x, KERNEL, layout="HWC", padding="same", pad_mode="reflect")
    return tr.max_pool(features, 3, layout="HWC", stride=2, padding="same")


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard there is a health server, whose usual port may be taken.
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def source(tmp_path):
    return da.from_zarr(zarr.create_array(tmp_path / "in", data=IMAGE, chunks=(24, 32, 2)))


def test_zarr_in_and_out(client, source, tmp_path):
    pipeline(source).to_zarr(tmp_path / "out")
    assert_array_equal(zarr.open_array(tmp_path / "out")[...], pipeline(IMAGE))
    maxima = client.compute(tr.adaptive_max_pool(source, 3, layout="HWC")).result()
    assert_array_equal(maxima, tr.adaptive_max_pool(IMAGE, 3, layout="HWC"))


def test_the_manuals_job_for_a_cluster(client, tmp_path):
    (code,) = blocks(ROOT / "docs" / "large-data.md", "py")
    # Only the test's own cluster and folder may be reached, whatever the page names.
    code, clients = re.subn(r'Client\("[^"]*"\)', "Client(address)", code)
    code, stores = re.subn(r'"/data/(\w+\.zarr)"', r'folder / "\1"', code)
    assert (clients, stores) == (1, 2)
    zarr.create_array(tmp_path / "volume.zarr", data=IMAGE, chunks=(24, 32, 2))
    exec(code, {"da": da, "tr": tr, "address": client.scheduler.address, "folder": tmp_path})
    expected = IMAGE.reshape(48, 2, 32, 2, 1, 2).max((1, 3, 5))
    assert_array_equal(zarr.open_array(tmp_path / "pooled.zarr")[...], expected)


def test_the_result_is_whole_after_a_worker_is_killed(client, source, tmp_path):
    def gate(chunk, block_id):
        """Hold the run at one chunk, so that the kill surely comes midway."""
        if block_id == (2, 1, 0) and not Event("killed").is_set():
            Event("reached").set()
            Event("killed").wait()
        return chunk

    early = source.persist()  # Chunks that die with their worker, and must be read again.
    wait(early)
    gated = pipeline(early).map_blocks(gate, meta=np.empty((0, 0, 0), "float32"))
    out = zarr.create_array(tmp_path / "out", shape=gated.shape, chunks=gated.chunksize, dtype="f4")
    done = client.compute(da.store(gated, out, lock=False, compute=False))
    assert Event("reached").wait(300)

    held = client.has_what()
    victim = max(held, key=lambda address: len(held[address]))
    assert held[victim] and not done.done()
    nanny = next(w for w in client.cluster.workers.values() if w.worker_address == victim)
    psutil.Process(nanny.pid).kill()
    Event("killed").set()

    done.result(300)
    assert victim not in client.scheduler_info()["workers"]
    assert_array_equal(out[...], pipeline(IMAGE))
