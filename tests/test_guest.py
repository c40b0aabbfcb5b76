"""gfnet in someone else's process, and on a machine where it may write little."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest import mock

import numpy as np
import pytest
import torch

from gfnet import TextClassifier
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.encoders.stack import EncoderStack
from gfnet.text import folded
from gfnet_kernels.compiling import compiled
from tests.test_released import FORMAT_1

TEXTS = [f"{first} {second}" for first in "abcdefghijklmno" for second in "abcdefghijklmnopqrst"]


def python(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.skipif(sys.platform != "linux" or torch.cuda.is_available(), reason="forks")
def test_a_forked_worker_predicts():
    script = """if True:
        import os, signal, sys, torch, gfnet
        torch.set_num_threads(2)
        model = gfnet.TextClassifier.load(sys.argv[1])
        texts = [f"garlic soup {number} " * 9 for number in range(200)]
        expected = model.predict(texts)
        if os.fork() == 0:
            signal.alarm(100)
            os._exit(int(any(model.predict(texts) != expected)))
        sys.exit(os.wait()[1] != 0 or torch.get_num_threads() != 2)
    """
    run = python(script, FORMAT_1 / "all-views")
    assert run.returncode == 0, run.stderr


def test_fit_load_and_save_are_silent_and_leave_the_callers_generator_alone(encoders, make_rows, tmp_path, capfd):
    from transformers import logging

    before = torch.get_rng_state()
    with mock.patch.object(logging, "_tqdm_active", True):
        model = TextClassifier("full", encoders=encoders, epochs=1, settings={"refit": False, "training.epochs": 1})
        model.fit(*zip(*make_rows(30), strict=True)).save(tmp_path)
        TextClassifier.load(tmp_path).predict(["soup"])
    assert torch.equal(torch.get_rng_state(), before)
    assert capfd.readouterr() == ("", "")


def test_a_kernel_compiles_where_numba_may_write_nothing():
    with mock.patch("numba.core.caching._CacheLocator.ensure_cache_path", side_effect=PermissionError):
        assert compiled()(lambda number: number + 1)(1) == 2


def test_no_module_asks_numba_for_a_cache_by_itself():
    root = FORMAT_1.parents[2]
    sources = [*root.glob("gfnet/**/*.py"), *root.glob("kernels/**/*.py")]
    assert [path.name for path in sources if "cache=True" in path.read_text(encoding="utf-8")] == ["compiling.py"]


@pytest.fixture
def encode(tiny_encoder, tmp_path, monkeypatch):
    """Encodes through the cache, checks the vectors, and tells how many texts the cache did not have."""
    monkeypatch.setenv("GFNET_CACHE", str(tmp_path / "cache"))

    def newly_encoded(texts=TEXTS, seed=0):
        stack = EncoderStack([HuggingFaceEncoder(tiny_encoder("bert", seed), 32, "fp32")])
        with mock.patch.object(
            HuggingFaceEncoder, "sentence_sums", autospec=True, side_effect=HuggingFaceEncoder.sentence_sums
        ) as calls:
            vectors = stack.encode(texts, cached=True).vectors
        torch.testing.assert_close(vectors, stack.encode(texts).vectors)
        return sum(len(call.args[1]) for call in calls.call_args_list)

    return newly_encoded


def test_an_unwritable_cache_only_costs_time(encode, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the way")
    assert [encode(), encode()] == [300, 300]
    assert caplog.text.count("going on without the vector cache") == 1


def test_a_full_cache_only_costs_time(encode, monkeypatch):
    connect = sqlite3.connect

    def with_little_room(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 3")
        return database

    monkeypatch.setattr(sqlite3, "connect", with_little_room)
    assert [encode(), encode()] == [300, 300]


def test_a_damaged_cache_starts_afresh(encode, tmp_path):
    encode()
    [file] = (tmp_path / "cache").iterdir()
    file.write_bytes(b"no database" * 1000)
    assert [encode(), encode()] == [300, 0]
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE vectors SET vector = zeroblob(length(vector))")
    assert [encode(), encode()] == [300, 0]


def test_the_cache_keeps_to_its_limit_and_drops_the_oldest(encode, tmp_path, monkeypatch):
    limit = 100_000
    monkeypatch.setenv("GFNET_CACHE_GB", str(limit / 2**30))
    letters = "abcdefgh"
    words = [f"{a} {b} {c}" for a in letters for b in letters for c in letters]
    batches = [[f"{first} {word}" for word in words[:200]] for first in letters]
    encode(batches[0], seed=1)
    for batch in batches:
        encode(batch)
        assert sum(path.stat().st_size for path in (tmp_path / "cache").iterdir()) <= 1.1 * limit
    assert [encode(batches[-1]), encode(batches[0]), encode(batches[0], seed=1)] == [0, 200, 200]


def test_an_encoder_reads_no_more_than_it_was_trained_on(tiny_encoder, make_rows, tmp_path):
    encoder = shutil.copytree(tiny_encoder("wide-bert"), tmp_path / "encoder")
    (encoder / "sentence_bert_config.json").write_text('{"max_seq_length": 12, "do_lower_case": false}')
    model = TextClassifier(encoders=encoder, views="encoder").fit(*zip(*make_rows(30), strict=True))
    model.save(tmp_path / "model")
    for each in (model, TextClassifier.load(tmp_path / "model")):
        [windows] = each.model_.encoders.tokenize(["goal " * 30])
        np.testing.assert_array_equal(windows.tokens.lengths, [12] * 3)


def test_a_run_of_combining_marks_is_cut_before_it_is_normalised():
    assert len(folded("q" + "\u0301\u0316" * 5000 + " É")) == 33
