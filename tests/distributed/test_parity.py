"""Ranks against one process, and resumed runs against unbroken ones. A launch runs this file."""

import json
import os
import re
import shutil
import signal
import sys
import zlib
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pandas
import psutil
import pytest
import torch
from safetensors.torch import load_file

from gfnet.config import make_config
from gfnet.data.split import SharedReading, make_split
from gfnet.distributed import ALONE
from gfnet.errors import GfnetError, Stopped
from gfnet.graphs.partition import partition
from gfnet.io.read import read_corpus
from gfnet.model.folder import save_model
from gfnet.training.engine import Engine
from gfnet.training.fit import fit
from gfnet.training.process_group import join_ranks
from tests.helpers import NO_PREFETCH, change_by_tuning, watching_deletions

# At Adam's usual epsilon, rounding alone moves the weights whose true gradient is zero.
SCHEDULE = {"epochs": 1, "epsilon": 1e-4, "learning_rate": 1e-3}
NO_CHANCE = {
    "precision": "fp32",
    "folds": 1,
    "spread": True,  # or DeepSpeed would step none of the views on frozen vectors
    "corpus": {"fanout": None, "dropout": 0, "attention_dropout": 0, "link_dropout": 0},
    "word": {"dropout": 0, "learning_rate": 1e-3},
    "sentence": {"dropout": 0, "learning_rate": 1e-3},
    "training": SCHEDULE,
    "tuning": {**SCHEDULE, "encoder_learning_rate": 1e-3},
}
MODELS = {
    "full": {"preset": "full", "parts": 2},
    "five parts": {"preset": "full", "parts": 5, "views": "encoder,corpus", "corpus": {"page": 99}},
    "fast": {"preset": "fast", "parts": 2},
    # A document sends with gradient only within its micro-batch, which here is its part's share of the step.
    "deep-fusion": {"preset": "deep-fusion", "parts": 2, "tuning": {"batch_size": 32}},
    "cographnet": {"preset": "cographnet", "parts": 1, "refit": False, "fusion": {**SCHEDULE, "train": "word"}},
    "lopsided": {"preset": "full", "parts": 3, "views": "encoder,corpus", "seed": 1},
    "few labels": {"parts": 2, "views": "kernel,names,neighbours", "neighbours": {"count": 4}},
}
# Steps of five or six documents in micro-batches of one or two: ranks get uneven and empty ones.
UNEVEN = {"tuning": {"batch_tokens": 16}}
CASES = {
    2: {
        "zero-1": ("full", {**UNEVEN, "zero": 1}),
        "zero-2": ("full", {**UNEVEN, "zero": 2, "parts": None}),
        "zero-3": ("full", {**UNEVEN, "deepspeed": "sharded.json"}),
        "offload-2": ("deep-fusion", {"deepspeed": "offload-2.json"}),
        "offload-3": ("deep-fusion", {"deepspeed": "offload-3.json", "tuning": {"recompute": True}}),
        "fast": ("fast", {}),
        "few labels": ("few labels", {}),
        "cographnet": ("cographnet", {"deepspeed": "sharded.json"}),
    },
    3: {
        "zero-1": ("full", {"zero": 1}),
        "zero-2": ("five parts", {"zero": 2}),
        "zero-3": ("five parts", {"deepspeed": "sharded.json"}),
        "side-by-side": ("fast", {"spread": None}),
        "few labels": ("few labels", {}),
        "lopsided-2": ("lopsided", {"zero": 2}),
        "lopsided-3": ("lopsided", {"deepspeed": "sharded.json"}),
    },
}
FROM_SHARDS = ("2-zero-1", "3-zero-1", "to-3")  # one process reads the same rows from one file
ON_CPU = {"device": "cpu"}
USERS_JSON = {
    "sharded.json": {"zero_optimization": {"stage": 3, **NO_PREFETCH}, "train_batch_size": "auto"},
    "offload-2.json": {"zero_optimization": {"stage": 2, "offload_optimizer": ON_CPU}},
    "offload-3.json": {
        "zero_optimization": {"stage": 3, "offload_optimizer": ON_CPU, "offload_param": ON_CPU, **NO_PREFETCH}
    },
}
STAGES = {1: {"zero": 1}, 2: {"zero": 2}, 3: {"deepspeed": "sharded.json"}}
WITH_CHANCE = {"views": "encoder,corpus", "corpus": {"fanout": 3, "dropout": 0.3}, "tuning": {"epochs": 2}}
# At this epsilon, the gradient's size shows in the weights.
ENCODERS_ALONE = {"preset": "full", "parts": 2, "views": "encoder", "tuning": {"epsilon": 1e-2}}
MEASURED = [(1, "bf16"), (2, "fp32"), (2, "bf16"), (3, "fp32"), (3, "bf16")]  # stages and precisions


def lopsided(blocks, strata, parts, seed):
    """The last part gets the unlabelled texts, which have no edges, and the first gets only the longest text."""
    sizes = blocks.words.lengths[blocks.rows]
    return np.where(strata < 0, 2, sizes < sizes.max())


def train(folder, name, ranks, *layers):
    """`folder` holds the inputs, and gets the model and its checkpoints under `name`. All work comes in many blocks."""
    config = make_config(NO_CHANCE, {"encoders": (folder / "encoders").read_text()}, *layers)

    def read():
        assert ranks.rank == 0
        corpus = read_corpus(str(folder / "rows.csv"))
        if "few labels" in name:
            corpus.labels[15:] = [None] * (len(corpus) - 15)
        return make_split(corpus, 0.1, 0)

    def read_shards(store):
        corpus = read_corpus(f"{folder}/shards/*", store=store)
        return lambda: make_split(corpus, 0.1, 0)

    source = SharedReading(read_shards) if name in FROM_SHARDS else read
    with (
        watching_deletions() if name in FROM_SHARDS else nullcontext([]) as still_mapped,
        mock.patch("gfnet.data.store.CHUNK_WORDS", (1500, 1500)),
        mock.patch("gfnet.training.rows.CHUNK_BYTES", 4000),
        mock.patch("gfnet.solvers.ridge.BLOCK_ROWS", 20),
        mock.patch("gfnet.training.buckets.CPU_BUCKET", 5000),
        mock.patch("gfnet.views.training_set.partition", lopsided if "lopsided" in name else partition),
    ):
        model = fit(config, source, ranks, folder / name, True).model
    assert not still_mapped
    if ranks.rank == 0:
        save_model(model, folder / name)


def write_shards(folder):
    rows = pandas.read_csv(folder / "rows.csv", keep_default_na=False)
    for name in ("shards", "broken"):
        (folder / name).mkdir()
        rows[:20].to_parquet(folder / name / "1.parquet")
        rows[20:35].to_json(folder / name / "2.jsonl.gz", orient="records", lines=True)
    rows[35:].to_parquet(folder / "shards/10.parquet")
    (folder / "broken/10.jsonl").write_text('{"text": "cut')


def assert_same(folder, expected, **tolerance):
    files = [path.relative_to(expected) for path in expected.glob("model-1/**/*.safetensors")]
    assert len(files) >= 3
    for file in files:
        torch.testing.assert_close(
            load_file(folder / file), load_file(expected / file), **tolerance or {"atol": 1e-5, "rtol": 1e-4}
        )


@pytest.fixture(scope="module")
def folder(write_csv, make_rows, encoders, launch):
    """One text has 30 sentences, and one has no word and so no edge."""
    folder = write_csv(
        [*make_rows(45), ("Goal match! " * 30, "sport"), ("", "food"), ("the of", ""), ("zzz", "")]
    ).parent
    write_shards(folder)
    (folder / "encoders").write_text(encoders)
    for name, settings in USERS_JSON.items():
        (folder / name).write_text(json.dumps(settings))
    for name, settings in MODELS.items():
        train(folder, name, ALONE, settings)
    train(folder, "alone-bf16", ALONE, ENCODERS_ALONE, {"precision": "bf16"})
    for ranks in CASES:
        launch(ranks, __file__, folder)
    return folder


@pytest.mark.parametrize(("ranks", "case"), [(ranks, case) for ranks, cases in CASES.items() for case in cases])
def test_ranks_match_one_process(folder, ranks, case):
    assert_same(folder / f"{ranks}-{case}", folder / CASES[ranks][case][0])


@pytest.mark.parametrize("ranks", CASES)
def test_at_stage_3_a_rank_holds_its_share_of_both_encoders(folder, ranks):
    for rank in range(ranks):
        assert json.loads((folder / f"share-{rank}-of-{ranks}").read_text()) == pytest.approx([1 / ranks] * 2, rel=0.1)


def test_a_rank_holds_the_bank_and_the_edges_of_its_own_parts_alone(folder):
    held = [json.loads((folder / f"rows-{rank}-of-2").read_text()) for rank in range(2)]
    assert sorted(held[0]["rows"] + held[1]["rows"]) == list(range(43))
    assert [own["bank"] for own in held] == [own["senders"] for own in held] == [len(own["rows"]) for own in held]
    assert not list(folder.glob("*/.gfnet-scratch"))


@pytest.mark.parametrize("ranks", CASES)
def test_every_rank_names_the_shard_that_one_found_broken(folder, ranks):
    for rank in range(ranks):
        assert (folder / f"refusal-{rank}-of-{ranks}").read_text() == "broken/10.jsonl: line 1 is not valid JSON"


def test_each_held_out_row_is_scored_once(folder):
    def scores(name):
        return json.loads((folder / name / "gfnet.json").read_text())["curves"]["fold-1-tuning"][0]

    assert scores("3-zero-2") == pytest.approx(scores("five parts"), abs=1e-5)


@pytest.mark.parametrize("stage", STAGES)
def test_resuming_on_the_same_ranks_gives_the_same_bits(folder, stage):
    assert_same(folder / f"resumed-{stage}", folder / f"unbroken-{stage}", atol=0, rtol=0)


def test_two_ranks_at_stage_3_resume_on_three_at_stage_1_and_on_one(folder):
    train(folder, "to-1", ALONE, MODELS["full"], {"parts": None})
    for name in ("to-1", "to-3"):
        assert_same(folder / name, folder / "full")
        assert json.loads((folder / name / "logs/metrics.jsonl").read_text().splitlines()[4])["step"] == 5


def measured(folder, stage, precision):
    return json.loads((folder / f"step-{stage}-{precision}").read_text())


@pytest.mark.parametrize(("stage", "precision"), [case for case in MEASURED if case[0] < 3])
def test_a_step_sends_each_gradient_and_weight_once_and_bf16_matrices_in_two_bytes(folder, stage, precision):
    step = measured(folder, stage, precision)
    size = 4 * step["parameters"] - (2 * step["in matrices"] if precision == "bf16" else 0)
    expected = 2 * size * (2 - 1) / 2
    assert expected < step["bytes"] < expected + 10_000  # Gloo's headers, the loss and the documents' vectors


def test_stage_3_sends_bf16_matrices_in_two_bytes_too(folder):
    in_bf16, in_fp32 = (measured(folder, 3, precision) for precision in ("bf16", "fp32"))
    passes = 3  # a gather for the forward pass, one for the backward pass, and the gradient
    saved = passes * 2 * in_bf16["in matrices"] * (2 - 1) / 2
    assert in_fp32["bytes"] - in_bf16["bytes"] > 0.95 * saved


@pytest.mark.parametrize("stage", [1, 2])
def test_all_ranks_hold_the_same_rounded_weights(folder, stage):
    first, second = measured(folder, stage, "bf16")["weights"]
    assert first == second


@pytest.mark.parametrize("stage", STAGES)
def test_sending_bf16_tunes_as_one_process_does_and_keeps_fp32_weights(folder, encoders, stage):
    untuned = encoders.split(",")[0]
    on_ranks, alone = (change_by_tuning(folder / run, untuned) for run in (f"{stage}-bf16", "alone-bf16"))
    # Rounding the weights themselves to bf16 would be off by more than the whole change.
    assert (on_ranks - alone).norm() < 0.02 * alone.norm()


@contextmanager
def after_each_step(act):
    numbers, step = count(1), Engine.step
    with mock.patch.object(Engine, "step", lambda self, rate: step(self, rate) or act(self, next(numbers))):
        yield


def stop(folder, name, ranks, step, *layers):
    """Only the last rank gets the signal."""

    def signal_once(_, number):
        if number == step and ranks.rank == ranks.size - 1:
            os.kill(os.getpid(), signal.SIGTERM)

    with after_each_step(signal_once), suppress(Stopped):
        train(folder, name, ranks, *layers)
        raise AssertionError("the run did not stop")


def note_shares(folder, ranks, engine):
    if engine.plain.encoders is not None:
        shares = []
        for sharded, plain in zip(engine.module.encoders.members, engine.plain.encoders.members, strict=True):
            held = sum(p.numel() + p.ds_tensor.numel() for p in sharded.parameters()) + sum(
                map(torch.numel, plain.parameters())
            )
            shares.append(held / sum(p.ds_numel for p in sharded.parameters()))
        view = engine.plain.views["corpus"]
        local = view.local_graph
        senders = sum(shard.shape[1] for shard in local.graph.from_documents)
        held = {"rows": local.partition.rows.tolist(), "bank": len(view.bank.vectors), "senders": senders}
        (folder / f"rows-{ranks.rank}-of-{ranks.size}").write_text(json.dumps(held))
        (folder / f"share-{ranks.rank}-of-{ranks.size}").write_text(json.dumps(shares))


def note_refusal(folder, ranks):
    source = SharedReading(lambda store: read_corpus("broken/*", store=store))
    with pytest.raises(GfnetError) as raised:
        fit(make_config(), source, ranks, folder / "refused")
    (folder / f"refusal-{ranks.rank}-of-{ranks.size}").write_text(str(raised.value))


def measure_a_step(folder, ranks, stage, precision):
    """Linux counts the bytes that a process writes. Within an epoch, the second rank writes only to its sockets."""
    written = []
    step = {}

    def note(engine, number):
        written.append(psutil.Process().io_counters().write_chars)
        if number == 6:
            sizes = {name: getattr(each, "ds_numel", each.numel()) for name, each in engine.parameters.items()}
            matrices = [name for name in sizes if re.fullmatch(r"encoders.*(query|key|value|dense)\.weight", name)]
            weights = torch.cat([each.detach().flatten() for each in engine.parameters.values()])
            step["parameters"] = sum(sizes.values())
            step["in matrices"] = sum(sizes[name] for name in matrices)
            step["bytes"] = written[-1] - written[-2]
            step["weights"] = ranks.all_gather(zlib.crc32(weights.numpy()))

    with after_each_step(note):
        train(folder, f"{stage}-{precision}", ranks, ENCODERS_ALONE, STAGES[stage], {"precision": precision})
    if ranks.rank == 1:
        (folder / f"step-{stage}-{precision}").write_text(json.dumps(step))


def run_cases(folder, ranks):
    note_refusal(folder, ranks)
    for case, (model, settings) in CASES[ranks.size].items():
        with after_each_step(lambda engine, _, case=case: case == "zero-3" and note_shares(folder, ranks, engine)):
            train(folder, f"{ranks.size}-{case}", ranks, MODELS[model], settings)
    if ranks.size == 3:
        train(folder, "to-3", ranks, MODELS["full"], STAGES[1], {"parts": None})
        return
    for stage, precision in MEASURED:
        measure_a_step(folder, ranks, stage, precision)
    for stage, settings in STAGES.items():
        train(folder, f"unbroken-{stage}", ranks, MODELS["full"], WITH_CHANCE, settings)
        stop(folder, f"resumed-{stage}", ranks, 11, MODELS["full"], WITH_CHANCE, settings)
        train(folder, f"resumed-{stage}", ranks, MODELS["full"], WITH_CHANCE, settings)
    stop(folder, "to-3", ranks, 4, MODELS["full"], STAGES[3])
    if ranks.rank == 0:
        shutil.copytree(folder / "to-3", folder / "to-1")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    with join_ranks(make_config()) as joined:
        run_cases(Path.cwd(), joined)
