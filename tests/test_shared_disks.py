"""What a network file system needs: no page with two writers, no deleting of mapped files, and no shared SQLite."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from gfnet.cli.main import main
from gfnet.data import store
from gfnet.distributed import Ranks
from gfnet.encoders.cache import VectorCache
from gfnet.encoders.huggingface import HuggingFaceEncoder
from tests.helpers import sigterm_after, watching_deletions

PAGE = 16


@dataclass(frozen=True)
class Threads(Ranks):
    """Ranks that are threads of this process."""

    barrier: threading.Barrier = None
    values: list = None

    def all_gather(self, value):
        self.values[self.rank] = value
        self.barrier.wait()
        gathered = list(self.values)
        self.barrier.wait()
        return gathered


@given(st.lists(st.integers(0, 14), min_size=2, max_size=5), st.integers(1, 3))
@example([8, 8, 0, 8], 1)
@example([1, 1, 1, 5, 1], 1)
def test_the_ranks_join_their_rows_and_no_two_write_one_page(tmp_path_factory, counts, width):
    rows = np.arange(1, 1 + sum(counts) * width, dtype=np.int16).reshape(-1, width)
    parts = np.split(rows, np.cumsum(counts)[:-1])
    folder, size = tmp_path_factory.mktemp("scratch"), len(counts)
    barrier, values = threading.Barrier(size, timeout=60), [None] * size
    writers, fdopen = {}, os.fdopen

    def watched_open(*arguments):
        file = fdopen(*arguments)
        write = file.write

        def watched_write(data):
            for byte in range(file.tell(), file.tell() + len(data)):
                writers.setdefault(byte // PAGE, set()).add(threading.get_ident())
            return write(data)

        file.write = watched_write
        return file

    def join(rank):
        ranks = Threads(torch.device("cpu"), rank, size, barrier=barrier, values=values)
        return store.Store(ranks, folder).join([[parts[rank]]])[0]

    with (
        mock.patch.object(store, "PAGE", PAGE),
        mock.patch("os.fdopen", watched_open),
        ThreadPoolExecutor(size) as pool,
    ):
        for joined in pool.map(join, range(size)):
            np.testing.assert_array_equal(joined, rows)
    assert [len(own) for own in writers.values()] == [1] * -(-rows.nbytes // PAGE)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_resumed_run_maps_no_checkpoint_that_it_deletes(train_file, encoders, tmp_path):
    options = ["--out", str(tmp_path), "--preset", "full", "--encoders", encoders, "--resume", "-q"]
    command = ["train", str(train_file), *options, "--set", "views=encoder,corpus", "checkpoint_minutes=0"]
    with sigterm_after(10):
        assert main(command) == 143
    with watching_deletions() as in_use:
        assert main(command) == 0
    assert in_use == []


def cache_files_of_two_machines(encoder):
    files = set()
    for name in ("first", "second"):
        with mock.patch("socket.gethostname", return_value=name):
            files.add(VectorCache(encoder).path)
    return files


@pytest.mark.parametrize(
    ("file_system", "ranks_here", "files"), [("ext4", 4, 1), ("ext4", 2, 2), ("nfs4", 4, 2), ("lustre", 4, 2)]
)
def test_machines_never_share_a_file_of_the_cache(tiny_encoder, tmp_path, monkeypatch, file_system, ranks_here, files):
    launch = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 4, "MASTER_ADDR": "127.0.0.1", "LOCAL_WORLD_SIZE": ranks_here}
    for name, value in (launch | {"GFNET_CACHE": tmp_path / "cache"}).items():
        monkeypatch.setenv(name, str(value))
    mounts = [SimpleNamespace(mountpoint="/", fstype="nfs"), SimpleNamespace(mountpoint=tmp_path, fstype=file_system)]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)
    assert len(cache_files_of_two_machines(HuggingFaceEncoder(tiny_encoder("bert"), 32, "fp32"))) == files
