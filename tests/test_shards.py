"""A table in many files reads as one file of the same rows does, on any number of ranks."""

import gzip
import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gfnet.config import make_config
from gfnet.data.corpus import Corpus
from gfnet.data.duplicates import text_keys
from gfnet.data.split import SharedReading, make_split
from gfnet.data.store import Store
from gfnet.data.stored_texts import StoredTexts
from gfnet.distributed import ALONE, Ranks
from gfnet.errors import GfnetError
from gfnet.io.read import read_corpus
from gfnet.io.shards import blocks
from gfnet.training.rows import scatter


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with (
        mock.patch("gfnet.io.shards.blocks.BLOCK_BYTES", 200),
        mock.patch("gfnet.io.shards.table.ROWS_AT_ONCE", 3),
        mock.patch("gfnet.io.shards.pieces.ROWS_AT_ONCE", 2),
    ):
        yield


def write(path, records):
    """Writes records in the format that the name tells. Bytes and strings are written as they are."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(records, list) and path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=5)
    elif isinstance(records, list):
        with pyarrow.output_stream(path) as file:
            file.write("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode())
    else:
        path.write_bytes(records.encode() if isinstance(records, str) else records)
    return str(path)


def write_all(folder, files):
    for name, records in files.items():
        write(folder / name, records)
    return str(folder)


def write_shards(folder, records, cuts, suffixes):
    """Gives a glob. The shards' numbers pass from 9 to 10."""
    bounds = [0, *sorted(cuts), len(records)]
    for number, (start, end) in enumerate(pairwise(bounds)):
        write(folder / f"part-{8 + number}{suffixes[number % len(suffixes)]}", records[start:end])
    return f"{folder}/part-*"


def named_by_path(*names):
    """Shards whose one text is their path."""
    return {name: [{"text": name, "label": "x"}] for name in names}


def rows_of(source, **options):
    corpus = read_corpus(source, **options)
    return list(zip(corpus.texts, corpus.labels, strict=True))


def texts_of(source, **options):
    return list(read_corpus(source, **options).texts)


def outcome(source, **options):
    """All that a reading gives, or its refusal."""
    try:
        corpus = read_corpus(source, **options)
    except GfnetError as error:
        return str(error).replace(source, "DATA")
    return list(corpus.texts), corpus.labels, corpus.kept, corpus.reading


TEXTS = st.sampled_from(["", "Good  film", "good film", "a dull\nplay", "它很好看 😀", "so so", "it\u2028ends"])
LABEL_KINDS = [
    ["pos", "Pos", "neg", "", None],
    ["1", "1.0", "007"],
    ["a", "b", "a|b"],
    ["['a', 'b']", "['a']", ""],
    [["a"], ["a", "b"], [], None],
    [[0, 1], [1, 1]],
    [1, 2, None],
]
RECORDS = st.sampled_from(LABEL_KINDS).flatmap(
    lambda labels: st.lists(st.fixed_dictionaries({"text": TEXTS, "label": st.sampled_from(labels)}), max_size=25)
)
CUTS = st.lists(st.integers(0, 25), max_size=4)
SUFFIXES = st.permutations([".parquet", ".jsonl", ".json.gz", ".jsonl.zst"])


@settings(max_examples=60)
@given(RECORDS.filter(lambda records: len(records) > 1), CUTS, SUFFIXES)
def test_shards_read_as_one_file(records, cuts, suffixes):
    with tempfile.TemporaryDirectory() as folder:
        whole = write(Path(folder, "whole.jsonl"), records)
        shards = write_shards(Path(folder), records, cuts, suffixes)
        assert outcome(shards, keep=["label"]) == outcome(whole, keep=["label"])


def test_columns_are_found_by_the_values_of_all_shards(tmp_path, make_rows, caplog):
    rows = sorted(make_rows(30), key=lambda row: row[1])  # so no shard shows that the labels vary
    records = [{"id": number, "v1": label, "v2": text} for number, (text, label) in enumerate(rows)]
    shards = write_shards(tmp_path, records, [10, 20], [".parquet", ".jsonl"])
    assert rows_of(shards) == rows
    whole = write(tmp_path / "whole.jsonl", records)
    assert outcome(shards, text=["v2", "v1"], label=["id"]) == outcome(whole, text=["v2", "v1"], label=["id"])


def test_schemas_may_differ(tmp_path, caplog):
    files = {
        "1.parquet": [{"text": "a", "label": 1}],
        "2.parquet": [{"label": "1", "extra": [0.5], "text": "b"}],
        "3.parquet": [{"text": 7, "label": 2.0}],
        "4.parquet": [{"text": "d"}],
        "5.parquet": [],
    }
    assert rows_of(write_all(tmp_path, files)) == [("a", "1"), ("b", "1"), ("7", "2"), ("d", None)]
    assert "4.parquet, have no column 'label'" in caplog.text

    write(tmp_path / "6.parquet", [{"sentence": "e", "label": "1"}])
    with pytest.raises(GfnetError, match=r"6\.parquet has no column 'text'"):
        read_corpus(str(tmp_path))
    assert texts_of(str(tmp_path), text=["text,sentence"]) == ["a", "b", "7", "d", "e"]


def test_a_folder_as_spark_leaves_it(tmp_path, caplog):
    files = {
        "year=2024/label=a%2Fb/part-0.snappy.parquet": [{"text": "one"}],
        "year=2024/label=test/part-0.snappy.parquet": [{"text": "two"}],
        "year=2025/label=__HIVE_DEFAULT_PARTITION__/part-0.snappy.parquet": [{"text": "three"}],
        "year=2024/label=test/.part-0.snappy.parquet.crc": b"\0",
        "_temporary/0/part-1.parquet": b"unfinished",
        "_SUCCESS": b"",
        "README.md": "About",
        "dataset_info.json": "{}",
    }
    corpus = read_corpus(write_all(tmp_path, files), keep=["year"])
    assert (list(corpus.texts), corpus.labels) == (["one", "two", "three"], ["a/b", "test", None])
    assert corpus.kept == {"year": ["2024", "2024", "2025"]}
    assert texts_of(f"{tmp_path}/year=*4") == ["one", "two"]
    assert "WARNING" not in caplog.text


def test_a_folder_is_read_in_its_main_format_and_missing_shards_are_named(tmp_path, caplog):
    names = ["a-00000-of-00003.jsonl", "a-00002-of-00003.jsonl"]
    assert texts_of(write_all(tmp_path, named_by_path(*names, "sample.parquet"))) == names
    assert "leaving out 1 files that are not .jsonl, such as sample.parquet" in caplog.text
    assert "has only 2 of the 3 shards" in caplog.text


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.parquet", "data/validation-00000-of-00001.parquet", "data/test-00000-of-1.parquet"),
        ("train/0.jsonl", "dev/0.jsonl", "test/train-0.jsonl"),
        ("split=train/0.jsonl", "split=val/0.jsonl", "split=test/0.jsonl"),
        ("train_test/latest_TrainSet.jsonl", "train_test/valid1.jsonl", "train_test/my.eval.jsonl"),
    ],
)
def test_each_command_reads_only_its_split(tmp_path, names):
    folder = write_all(tmp_path, named_by_path(*names))
    for source in (folder, f"{folder}/**/*"):
        assert texts_of(source) == [names[0]]
        assert texts_of(source, split="validation") == [names[1]]
        assert texts_of(source, split="test") == texts_of(f"{source}:test") == [names[2]]
        assert texts_of(f"{source}:train+dev") == [*names[:2]]
        assert texts_of(f"{source}:all") == sorted(names)


def test_test_shards_never_train_unsaid(tmp_path, caplog):
    folder = write_all(tmp_path, named_by_path("test-0.jsonl", "test-1.jsonl"))
    with pytest.raises(GfnetError, match="no shards of the split train; end its name with :test or :all"):
        read_corpus(folder)
    assert len(read_corpus(f"{folder}/test-*")) == 2
    assert not caplog.text
    assert len(read_corpus(f"{folder}/*")) == 2
    assert "matches only shards of the split test" in caplog.text

    write_all(tmp_path, named_by_path("train-0.jsonl", "extra-0.jsonl"))
    assert texts_of(folder) == ["train-0.jsonl"]
    assert "leaving out 1 files of no split, such as extra-0.jsonl" in caplog.text
    assert texts_of(f"{folder}:extra") == ["extra-0.jsonl"]


def test_other_layouts_of_text_files(tmp_path):
    spans = [{"start": 0}]
    files = {
        "1.json": json.dumps({"text": "one", "label": "007", "spans": spans}),
        "2.json": json.dumps({"data": [{"text": "two " * 99, "label": "7"}]}, indent=1),
        "3.csv": "label;text\nNA;three\n",
        "4.csv.gz": gzip.compress(b"text,label\n") + gzip.compress(b"four,7\n"),
        "5.csv": "text,label\n",
        "6.jsonl": '\ufeff{"text": "six", "label": 7}\r\n\r\n',
        "7.jsonl": "",
    }
    expected = [("one", "007"), (("two " * 99).strip(), "7"), ("three", "NA"), ("four", "7"), ("six", "7")]
    assert rows_of(f"{write_all(tmp_path, files)}/*") == expected


def test_a_labelling_tools_records_are_judged_together(tmp_path):
    records = [{"text": "a", "label": label, "answer": "accept"} for label in "xxyy"]
    assert read_corpus(write_shards(tmp_path, records, [2], [".jsonl"])).labels == list("xxyy")


def test_class_names_come_from_each_shard_and_from_a_hubs_folder(tmp_path):
    import datasets

    for number, names in enumerate((["no", "yes"], ["yes", "no"])):
        features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=names)})
        dataset = datasets.Dataset.from_dict({"text": list("abc"), "label": [0, -1, 1]}, features)
        dataset.to_parquet(tmp_path / f"{number}.parquet")
    assert read_corpus(str(tmp_path)).labels == ["no", None, "yes", "yes", None, "no"]

    card = "---\nconfigs:\n- config_name: last\n  data_files:\n  - split: train\n    path: 1.parquet\n---\n"
    write(tmp_path / "README.md", card)
    assert rows_of(str(tmp_path)) == rows_of(f"{tmp_path}:last:train") == [("a", "yes"), ("b", None), ("c", "no")]
    with pytest.raises(GfnetError, match="neither a file nor a dataset"):
        read_corpus(f"{tmp_path}:dev")


@dataclass(frozen=True)
class Threads(Ranks):
    """Ranks that are threads of this process."""

    meeting: threading.Barrier = None
    values: list = None

    def all_gather(self, value):
        self.values[self.rank] = value
        self.meeting.wait()
        gathered = list(self.values)
        self.meeting.wait()
        return gathered

    def on_main_rank(self, work):
        return self.all_gather(self.on_all_ranks(lambda: work() if self.rank == 0 else None))[0]


def on_ranks(size, work):
    """Each rank's result, or its refusal. `work` gets the rank's store."""
    meeting, values = threading.Barrier(size, timeout=60), [None] * size

    def run(rank):
        ranks = Threads(torch.device("cpu"), rank, size, meeting=meeting, values=values)
        try:
            return work(Store(ranks, Path(scratch)))
        except GfnetError as error:
            return str(error)

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


GOOD = [{"text": "a fine film", "label": "x"}] * 20
LINES = "".join(json.dumps(record) + "\n" for record in GOOD).encode()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("9.parquet", b"", "9.parquet is not a readable Parquet file"),
        ("9.parquet", [*GOOD, {"text": "a" * 101, "label": "x"}], "row 21 of column 'text' in {}/9.parquet is longer"),
        ("9.jsonl", LINES + b'{"text": "cut\n' + LINES, "9.jsonl: line 21 is not valid JSON"),
        ("9.jsonl", LINES + b'{"text": "caf\xe9"}\n', "9.jsonl: line 21 is not valid UTF-8"),
        ("9.jsonl", [*GOOD, 5], "9.jsonl: record 21 is not a JSON object"),
        ("9.jsonl", [*GOOD, {"text": ["a"]}], "row 21 of column 'text' in {}/9.jsonl holds a list"),
        ("9.jsonl.gz", gzip.compress(LINES)[:-12], "cannot read {}/9.jsonl.gz"),
    ],
    ids=range(7),
)
def test_every_rank_names_a_broken_shard(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr("gfnet.io.cells.MAX_CHARACTERS", 100)
    write_all(tmp_path, {"1.jsonl": GOOD * 9, "2.parquet": GOOD, name: content})
    for size in (1, 3):
        for refusal in on_ranks(size, lambda store: read_corpus(f"{tmp_path}/*", store=store)):
            assert message.format(tmp_path) in refusal


def test_a_shard_that_must_be_read_whole_must_fit_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "largest_readable", lambda: 500)
    assert len(read_corpus(write_all(tmp_path, {"1.json": GOOD}))) == len(GOOD)
    with pytest.raises(GfnetError, match=r"2\.json is too large"):
        read_corpus(write_all(tmp_path, {"2.json": json.dumps(GOOD)}))


def run_plan(source, store):
    """What a rank knows of a run's corpus once it is read."""
    plan, texts, _ = scatter(make_config({"views": "lexical"}), source, store)
    folds = [fold.tolist() for fold in plan.folds]
    return texts.take(np.arange(len(texts))), plan.labels.tolist(), folds, plan.repeats.tolist(), plan.identity


@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_any_ranks_make_the_split_and_the_identity_of_one_file(tmp_path, make_rows, size):
    records = [{"text": text, "label": label} for text, label in make_rows(40) + make_rows(9)]
    whole = write(tmp_path / "whole.jsonl", records)
    more = write(tmp_path / "more.txt", "one\ntwo\n")
    shards = write_shards(tmp_path, records, [1, 20, 20, 33], [".jsonl", ".parquet"])

    def reading(source):
        def read(store):
            corpus = read_corpus(source, store=store)
            unlabelled = read_corpus(more, labels=False, store=store)
            return lambda: make_split(corpus, 0.2, 0, unlabelled=unlabelled)

        return SharedReading(read)

    expected = run_plan(reading(whole), Store(ALONE))
    with mock.patch("gc.collect"):  # which only NFS needs
        assert on_ranks(size, lambda store: run_plan(reading(shards), store)) == [expected] * size


@given(st.lists(st.lists(st.text(max_size=3), max_size=4), max_size=3), st.lists(st.text(max_size=3)), st.data())
def test_stored_texts_behave_as_a_list(chunks, others, data):
    texts = [text for chunk in chunks for text in chunk]
    stored = Corpus(StoredTexts.write(chunks, Store()), texts) + Corpus(others, others)
    rows = data.draw(st.permutations(range(len(stored))))[1:]
    taken = stored.take(rows) + stored
    assert list(taken.texts) == [taken.texts[row] for row in range(len(taken))] == taken.labels
    assert taken.texts[1::2] == taken.labels[1::2]
    assert text_keys(taken.texts).tolist() == text_keys(taken.labels).tolist()


def test_every_command_takes_shards_as_it_takes_one_file(gfnet, make_rows, tmp_path):
    records = [{"text": text, "label": label} for text, label in make_rows(40)]
    whole = write(tmp_path / "whole.jsonl", records)
    shards = write_shards(tmp_path / "shards", records, [7, 30], [".parquet", ".jsonl.gz"])
    quick = ["--set", "views=lexical", "folds=1"]

    def outputs(data, model):
        comparison = json.loads(gfnet("compare", data, "--no-baselines", "--seeds", 1, "--json", *quick))
        return (
            gfnet("train", data, "--out", model, *quick),
            gfnet("evaluate", model, data, "--json"),
            gfnet("predict", model, data, "--keep", "label"),
            gfnet("inspect", data, "--json", *quick),
            comparison["models"]["fusion"]["accuracies"],
        )

    assert outputs(shards, tmp_path / "from-shards") == outputs(whole, tmp_path / "from-one")

    first, *others = sorted((tmp_path / "shards").iterdir())
    assert "put their glob in quotes" in gfnet("inspect", first, *others, fails=True)
    answers = write(tmp_path / "shards/part-0.jsonl", records)
    assert "would overwrite the input" in gfnet("predict", tmp_path / "from-one", shards, "-o", answers, fails=True)
    assert "matches no file" in gfnet("inspect", tmp_path / "none-*", fails=True)
