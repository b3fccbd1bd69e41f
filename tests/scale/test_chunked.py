import os
from pathlib import Path

import dask.array as da
import pytest
from distributed import Client, LocalCluster

from jaxgfa import Diffusion, denoise, diffuse
from tests.helpers import blocks, close

EDGES = Diffusion("lorentzian", 0.05)
IMAGE = blocks(101, 87)


def test_diffuse_is_lazy_and_exact_on_ragged_chunks():
    def never(chunk):
        raise AssertionError("computed too soon")

    chunks, mask = da.from_array(IMAGE, (50, 40)), IMAGE < 0.75
    assert isinstance(diffuse(chunks.map_blocks(never, meta=IMAGE[:0, :0]), EDGES, 1.0), da.Array)
    close(
        diffuse(chunks, EDGES, 2.0, mask=mask).compute(),
        diffuse(IMAGE, EDGES, 2.0, mask=mask),
        1e-5,
    )
    with pytest.raises(ValueError, match="reaches everywhere"):
        diffuse(chunks, Diffusion("tukey", 1, scheme="aos"), 1.0)


def test_denoise_fits_once_and_leaves_no_seams():
    close(denoise(da.from_array(IMAGE, 37), 0.03).compute(), denoise(IMAGE, 0.03), 1e-5)


def test_a_cluster_outlives_a_killed_worker(tmp_path):
    marker = str(tmp_path / "killed")

    def die_once(chunk, block_id=None):
        if block_id == (1, 1) and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return chunk

    midway = diffuse(da.from_array(IMAGE, (51, 44)), EDGES, 0.5).map_blocks(die_once, dtype="f")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        result = diffuse(midway, EDGES, 0.5).compute()
    assert Path(marker).exists()
    close(result, diffuse(IMAGE, EDGES, 1.0), 1e-5)
