"""Files as other programs write them. `files/expected.json` has the right reading of each small invented one."""

import csv
import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gfnet.data.labels import count_classes
from gfnet.errors import GfnetError
from gfnet.io.formats import archives
from gfnet.io.formats.decoding import decode
from gfnet.io.formats.records import read_json
from gfnet.io.formats.table import Options
from gfnet.io.read import read_corpus
from gfnet.io.spellings import merge_spellings

FILES = Path(__file__).parent / "files"
EXPECTED = json.loads((FILES / "expected.json").read_text(encoding="utf-8"))
OPTIONS = {
    "label-space-text.txt": {"line_format": "{label} {text}"},
    "text-at-label.txt": {"line_format": "{text}@{label}"},
    "label-columns.csv": {"label": ["label1,label2"]},
}
REFUSED = {
    "label-space-text.txt": "--line-format",
    "text-at-label.txt": "--line-format",
    "label-columns.csv": "--label label1,label2",
    "weka.arff": "ARFF",
    "utf8-one-stray-byte.csv": "line 7 is not valid UTF-8",
}


@pytest.fixture
def read(tmp_path):
    def corpus(name, content, **options):
        if not isinstance(content, str | bytes):
            content = "".join(json.dumps(record) + "\n" for record in content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(str(tmp_path / name), **options)

    return corpus


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - REFUSED.keys() | OPTIONS.keys()))
def test_a_file_is_read_rightly(name):
    corpus, expected = read_corpus(str(FILES / name), **OPTIONS.get(name, {})), EXPECTED[name]
    assert (len(corpus), corpus.texts[0]) == (expected["rows"], expected["first_text"])
    assert count_classes(corpus.labels) == expected["class_counts"]
    assert corpus.texts == expected.get("texts", corpus.texts)


@pytest.mark.parametrize("name", REFUSED)
def test_an_unclear_file_is_refused_with_its_cause(name):
    with pytest.raises(GfnetError, match=REFUSED[name]):
        read_corpus(str(FILES / name))


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=8))
def test_valid_utf8_is_never_anything_else(text):
    assert decode("file", text.encode(), None) == text


@given(st.sampled_from(["这个水壶烧水很快。", "Чайник быстро кипятит.", "très évident, à côté 👍"]), st.data())
def test_utf8_that_lost_a_byte_is_refused_with_its_line(text, data):
    lines = [text.encode()] * 4
    line = data.draw(st.integers(0, 3))
    place = data.draw(st.sampled_from([place for place, byte in enumerate(lines[line]) if byte > 127]))
    lines[line] = lines[line][:place] + lines[line][place + 1 :]
    with pytest.raises(GfnetError, match=f"line {line + 1} is not valid UTF-8"):
        decode("file", b"\r\n".join(lines), None)


def test_the_short_files_of_a_folder_share_their_encoding(tmp_path):
    with (FILES / "russian-cp1251.csv").open(encoding="cp1251") as file:
        texts = [row["text"] for row in csv.DictReader(file)] + ["да", "я"]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_bytes(text.encode("cp1251"))
    assert read_corpus(str(tmp_path), labels=False).texts == texts


def test_a_folder_of_splits(tmp_path):
    for name in ("train/pos/1", "train/neg/1", "train/unsup/1", "test/pos/1", "test/neg/1"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).with_suffix(".txt").write_text(name)
    assert read_corpus(str(tmp_path)).labels == ["neg", "pos", None]
    assert read_corpus(str(tmp_path), split="test").texts == ["test/neg/1", "test/pos/1"]
    with pytest.raises(GfnetError, match="has no folder validation/"):
        read_corpus(str(tmp_path), split="validation")


def zipped(**files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name.replace("_", "."), content)
    return data.getvalue()


def test_a_zip_holds_one_table(read):
    assert len(read("a.zip", zipped(book_xlsx=(FILES / "numbers-train.xlsx").read_bytes(), notes_txt="hello"))) == 7
    with pytest.raises(GfnetError, match=r"must hold one table, and holds 'a.csv', 'b.csv'"):
        read("a.zip", zipped(a_csv="text", b_csv="text"))
    with pytest.raises(GfnetError, match="not a readable zip"):
        read("a.zip", "text,label")


def test_an_archive_that_expands_past_memory_is_refused_without_being_kept(read, monkeypatch):
    table = b"text,label\n" + b"a,b\n" * 2**20
    monkeypatch.setattr(archives, "largest_readable", lambda: 2**21)
    monkeypatch.delattr(gzip, "decompress")
    for name, content in {"a.csv.gz": gzip.compress(table), "a.zip": zipped(a_csv=table)}.items():
        with pytest.raises(GfnetError, match="expands past"):
            read(name, content)


@pytest.mark.parametrize(
    ("lists", "labels"),
    [
        ([[0, 1], [1, 0], None], ["1", "0", None]),
        ([[0.0, 1.0, 1.0], [0.0, 0.0, 0.0]], [("1", "2"), ()]),
        ([[True, False], [True, True]], [("0",), ("0", "1")]),
        (["[0. 1. 1.]", "[1. 0.\n 0.]"], [("1", "2"), ("0",)]),
        (["[ 3 12]", "[3]"], [("12", "3"), ("3",)]),
        ([[0, 1], [1], [0]], [("0", "1"), ("1",), ("0",)]),
        ([[1], [0]], ["1", "0"]),
    ],
)
def test_vectors_and_lists_of_numbers(read, lists, labels):
    assert read("a.jsonl", [{"text": "a", "label": each} for each in lists]).labels == labels


def test_vectors_of_unequal_length_are_refused(read):
    with pytest.raises(GfnetError, match="some with 2 places and some with 3"):
        read("a.jsonl", [{"text": "a", "label": each} for each in ([0, 0, 1], [0, 1])])


def test_spellings_of_a_label_are_one_class_unless_they_are_to_be_exact(read, caplog):
    typed = ["Pos", "pos", "pos", "1.0", "1", "007", "7", "1.10", "1.1"]
    table = "text,label\n" + "".join(f"a,{label}\n" for label in typed)
    assert read("a.csv", table).labels == ["pos", "pos", "pos", "1", "1", "007", "7", "1.10", "1.1"]
    assert "'Pos' as 'pos'" in caplog.text
    assert read("a.csv", table, exact_labels=True).labels == typed


def test_a_test_file_is_spelt_as_the_model_is(gfnet, tmp_path):
    known = ["Pos", "1.0", "a", "A"]
    assert merge_spellings("file", ["POS", "1", "a", "A", "Neg"], known) == [*known, "Neg"]
    gfnet("train", FILES / "numbers-train.xlsx", "--out", tmp_path, "--set", "views=lexical")
    assert json.loads(gfnet("evaluate", tmp_path, FILES / "numbers-test.csv", "--json"))["classes"].keys() == {"0", "1"}


@pytest.mark.parametrize(
    ("line_format", "line"),
    [("{label}\\t{text}", "x\ta @ b\tc"), ("{text}@{label}", "a @ b\tc@x"), ("<{label}> {text}.", "<x> a @ b\tc.")],
)
def test_a_line_format_gives_the_text_any_further_separators(read, line_format, line):
    corpus = read("a.txt", f"{line}\n\n{line}\n", line_format=line_format)
    assert (corpus.texts, corpus.labels) == (["a @ b\tc", "", "a @ b\tc"], ["x", None, "x"])
    with pytest.raises(GfnetError, match="line 2 does not have the form"):
        read("a.txt", f"{line}\nplain\n", line_format=line_format)


def task(*answers, **flags):
    results = [[{"from_name": "topic", "value": {"choices": choices}}] for choices in answers]
    return {"data": {"text": "a"}, "annotations": [{"result": result, **flags} for result in results]}


def test_label_studio_goes_by_the_majority(read):
    tasks = [task(["x"], ["y", "z"], ["z", "y"]), task(["x"], ["y"]), task(), task(["x"], was_cancelled=True)]
    assert read("a.jsonl", [*tasks, task(["x"])]).labels == [("y", "z"), None, None, None, ("x",)]


def test_label_studios_short_exports(read):
    several = {"choices": ["x", "y"]}
    assert read("a.jsonl", [{"text": "a", "label": each} for each in ("x", several)]).labels == [("x",), ("x", "y")]
    assert read("a.tsv", f"text\tlabel\na\tx\nb\t{json.dumps(several)}\n").labels == [("x",), ("x", "y")]


def test_prodigys_choices_count_only_if_they_were_accepted(read):
    records = [{"text": "a", "accept": ["x"], "answer": answer} for answer in ("accept", "reject", "ignore")]
    assert read("a.jsonl", records).labels == ["x", None, None]


def test_spacys_pairs_and_several_labels(read):
    pairs = [["a", {"cats": {"x": 1, "y": 1}}], ["b", {"cats": {"x": 0, "y": 0}}], ["c", {"cats": {}}]]
    assert read("a.json", json.dumps(pairs)).labels == [("x", "y"), (), None]


def test_an_object_of_ever_new_keys_makes_no_columns_unless_one_is_asked_for():
    text = "".join(json.dumps({"text": "a", "label": "x", "votes": {f"user{row}": 1}}) for row in range(500))
    assert read_json("file", text, Options()).names == ["text", "label"]
    assert read_json("file", text, Options(keep=["votes.user7"])).names == ["text", "label", "votes.user7"]
