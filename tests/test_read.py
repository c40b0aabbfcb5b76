import csv
import gzip
import io
import json

import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gfnet.errors import GfnetError
from gfnet.io import cells
from gfnet.io.read import read_corpus

ROWS = [
    ('She said "no", then left; the café was closed', "007"),
    ("two\nlines, and a\ttab", "7"),
    ("", "NA"),
    ("a naïve résumé — it’s not labelled", None),
    ("null", "None"),
    ("more of the same", "7"),
]


def as_csv(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows] if header else rows)
    return text.getvalue()


def as_json_lines(rows=ROWS):
    return "".join(json.dumps({"label": label, "text": text}, ensure_ascii=False) + "\n" for text, label in rows)


@pytest.fixture
def rows_of(tmp_path):
    def rows(name, content, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        corpus = read_corpus(str(path), **{k: [x] if k in ("text", "label") else x for k, x in options.items()})
        return list(zip(corpus.texts, corpus.labels, strict=True))

    return rows


def as_workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


FRAME = pandas.DataFrame(ROWS, columns=["text", "label"])
SAVED = {
    **{f"{orient}.json": FRAME.to_json(orient=orient, indent=1) for orient in ("records", "columns", "split", "table")},
    "lists.json": json.dumps({"text": [text for text, _ in ROWS], "label": [label for _, label in ROWS]}),
    "lines.json": as_json_lines(),
    "json.txt": as_json_lines(),
    "commas.txt": as_csv(),
    "excel-unicode.txt": as_csv(delimiter="\t").encode("utf-16"),
    "no-suffix": as_csv(delimiter="|"),
    "single-quotes.csv": as_csv(quotechar="'"),
    "all-single-quotes.tsv": as_csv(quotechar="'", delimiter="\t", quoting=csv.QUOTE_ALL),
    "backslashes.csv": as_csv(escapechar="\\", doublequote=False, quoting=csv.QUOTE_ALL),
    "separator-named.csv": "sep=;\n" + as_csv(delimiter=";"),
    "comma-after-header.csv": as_csv(header=("text", "label", "")),
    "book.xlsx": as_workbook(
        notes=[["Read me"]], data=[["A title"], [], ["text", "label"], *ROWS[:5], ["more of the same", 7]]
    ),
    "plain.csv": as_csv(),
    "UPPER.CSV": as_csv(header=(" Text", "LABEL ")),
    "tabs.tsv": as_csv(delimiter="\t"),
    "semicolons.csv": as_csv(delimiter=";"),
    "quoted.csv": as_csv(quoting=csv.QUOTE_ALL),
    "old-mac.csv": as_csv(lineterminator="\n").replace("\n", "\r"),
    "bom.csv": as_csv().encode("utf-8-sig"),
    "utf-16.tsv": as_csv(delimiter="\t").encode("utf-16"),
    "windows.csv": as_csv().encode("cp1252"),
    "title.csv": "Export of March\n\n" + as_csv() + "\n,\n",
    "title-of-one-word.csv": "Review\n" + as_csv(),
    "indexed.csv": as_csv([(i, *row) for i, row in enumerate(ROWS)], ("", "sentence", "category")),
    "joined.csv": as_csv(ROWS[:2]) + as_csv(ROWS[2:]),
    "odd-name.csv": as_csv(header=("what they wrote", "label")),
    "zipped.csv.gz": gzip.compress(as_csv().encode()),
    "lines.jsonl": as_json_lines(),
    "lines.jsonl.gz": gzip.compress(as_json_lines().replace("}\n", "}\r\n\r\n").encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(rows_of, name):
    assert rows_of(name, SAVED[name]) == ROWS


def test_chinese_in_gbk(rows_of):
    rows = [("今天的比赛非常精彩，球迷都很高兴。", "体育"), ("股票市场今天大幅上涨，投资者信心增强。", "财经")]
    assert rows_of("gbk.csv", as_csv(rows).encode("gbk")) == rows


texts = st.text(st.sampled_from("ab ,;|\"'\n\t\\é中😀\x85\u2028"), max_size=20).map(str.strip)


@given(st.lists(st.tuples(texts, st.sampled_from(["x", "y z", "1"])), min_size=1, max_size=6), st.sampled_from(",;\t|"))
def test_what_is_written_is_read(rows_of, rows, separator):
    assert rows_of("any.csv", as_csv(rows, delimiter=separator)) == rows
    assert rows_of("any.jsonl", as_json_lines(rows)) == rows


@pytest.mark.parametrize("separator", "\t,;")
@pytest.mark.parametrize("last", ['a screen of 5"', "'tis no quote", '"Wow" he said'])
def test_a_file_without_quoting_keeps_its_quotes(rows_of, separator, last):
    rows = [('"Great film', "pos"), ("so so", "neg"), (last, "neg")]
    assert rows_of("raw.csv", "".join(f"{separator.join(row)}\n" for row in [("text", "label"), *rows])) == rows


@pytest.mark.parametrize(
    "start", ["", "v1,v2,v3\n", "Export of March\nv1,v2,v3\n", "Export,,\n,,\n,v2,v3\n", "0,1,2\n"]
)
def test_columns_are_found_by_their_values(rows_of, make_rows, start):
    rows = make_rows(12)
    assert rows_of("any.csv", start + as_csv([(f"id{i}", y, text) for i, (text, y) in enumerate(rows)], None)) == rows


def test_a_text_file_to_predict_is_lines_unless_it_is_a_table(rows_of, make_rows):
    lines, rows = ["Well, yes", "", '"No, never', "Thanks, review", "[1] Fine, then"], make_rows(12)
    assert [text for text, _ in rows_of("a.txt", "\n".join(lines), labels=False)] == lines
    for table in (as_csv(rows), as_csv(rows, None), as_csv(rows, None, delimiter="\t")):
        assert rows_of("a.txt", table, labels=False) == [(text, None) for text, _ in rows]
    assert len(rows_of("a.txt", as_csv(rows), labels=False, lines=True)) == 13


def test_a_merged_label_belongs_to_each_of_its_rows(rows_of):
    book, file = (
        openpyxl.load_workbook(io.BytesIO(as_workbook(a=[[], ["text", "label"], ["a", "x"], ["b"], ["c"]]))),
        io.BytesIO(),
    )
    book["a"].merge_cells("B3:B4")
    book.save(file)
    assert rows_of("a.xlsx", file.getvalue()) == [("a", "x"), ("b", "x"), ("c", None)]


def test_fasttext(rows_of):
    assert rows_of("a.train", "__label__a one, two\nthree __label__007\n") == [("one, two", "a"), ("three", "007")]
    several = rows_of("a.txt", "__label__b __label__a one\n__label__a\ttwo\nthree")
    assert several == [("one", ("a", "b")), ("two", ("a",)), ("three", None)]


def test_a_folder_for_each_class(tmp_path):
    files = {"007/1.txt": "café au lait, s’il vous plaît".encode("cp1252"), "007/2": b"", "b/1.txt": b"x\r\ny"}
    for name, content in {**files, "b/.DS_Store": b"\0", "README": b"about"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    corpus = read_corpus(str(tmp_path), keep=["file"])
    assert (corpus.texts, corpus.labels) == (["café au lait, s’il vous plaît", "", "x\ny"], ["007", "007", "b"])
    assert corpus.kept == {"file": list(files)}
    (tmp_path / "b/deeper").mkdir()
    with pytest.raises(GfnetError, match="name the folder that holds one for each class"):
        read_corpus(str(tmp_path))


def test_several_text_columns_are_joined(rows_of):
    table = as_csv([("A title", "a body", "x"), ("", "alone", "y")], ("title", "body", "label"))
    assert rows_of("a.csv", table, text="title,body") == [("A title\n\na body", "x"), ("alone", "y")]
    assert rows_of("a.json", '[{"post": {"body": "b"}, "label": "x"}]', text="post.body") == [("b", "x")]


def test_several_labels_in_every_usual_form(rows_of):
    rows = [("one", ("a", "b")), ("two", ("a",)), ("three", ("b",)), ("four", None)]
    lists = [(text, label and list(label)) for text, label in rows]
    joined = as_csv([(text, " | ".join(label or ())) for text, label in rows])
    marks = "text,b,a\none,1,1\ntwo,0,1\nthree,1.0,0\nfour,,\n"
    assert rows_of("a.jsonl", as_json_lines(lists)) == rows_of("a.csv", as_csv(lists)) == rows
    assert rows_of("a.csv", joined, label_separator="|") == rows_of("a.csv", marks, label="a,b") == rows
    assert rows_of("a.csv", joined, label_separator="none")[0] == ("one", "a | b")
    with pytest.raises(GfnetError, match="may be one label or several; pass --label-separator"):
        rows_of("a.csv", joined)


def test_the_first_row_is_never_lost_to_a_guess(rows_of):
    rows = [("good", "pos"), ("fine", "pos"), ("bad", "neg"), ("poor", "neg"), ("nice", "pos"), ("dull", "neg")]
    assert rows_of("bare.csv", as_csv(rows, None), text="1", label="2") == rows
    assert rows_of("named.csv", as_csv(rows, ("foo", "bar")), text="1", label="2") == rows
    assert rows_of("named.csv", as_csv(rows, ("foo", "bar")), text="foo", label="bar") == rows
    comments = [(text, label.replace("pos", "comment")) for text, label in rows]
    assert rows_of("bare.csv", as_csv(comments, None), text="1", label="2") == comments
    with pytest.raises(GfnetError, match=r"--text; its columns are 1 \(unnamed, starts 'good'"):
        rows_of("bare.csv", as_csv(rows, None))
    with pytest.raises(GfnetError, match="--no-header"):
        rows_of("one.csv", "good\nbad\n", labels=False)
    assert rows_of("one.csv", "good\nbad\n", labels=False, header=False) == [("good", None), ("bad", None)]


def test_one_column_of_texts(rows_of):
    rows = [("one; two",), ("",), ("three, four",)]
    assert rows_of("one.csv", as_csv(rows, ("text",)), labels=False) == [(text, None) for (text,) in rows]


def test_numbers_as_labels(rows_of, tmp_path):
    lines = '{"text": "a", "label": 1}\n{"text": "b", "label": 2.0}\n{"text": "c", "label": NaN}\n{"text": "\\ud83d"}'
    expected = [("a", "1"), ("b", "2"), ("c", None), ("?", None)]
    assert rows_of("numbers.jsonl", lines) == expected
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": list("abc?"), "label": [1.0, 2.0, float("nan"), None]}), parquet)
    assert rows_of("numbers.parquet", parquet.getvalue()) == expected


def test_datasets_give_class_names(tmp_path):
    import datasets

    features = datasets.Features({"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["no", "yes"])})
    for split, labels in (("train", [1, 0]), ("test", [0, -1])):
        dataset = datasets.Dataset.from_dict({"text": ["a", "b"], "label": labels}, features)
        dataset.to_parquet(tmp_path / f"{split}.parquet")
    assert read_corpus(str(tmp_path)).labels == ["yes", "no"]
    assert read_corpus(f"{tmp_path}:test").labels == ["no", None]
    assert read_corpus(str(tmp_path / "test.parquet")).labels == ["no", None]
    with pytest.raises(GfnetError, match="has no shards of the split dev; end its name with :test or :train or :all"):
        read_corpus(f"{tmp_path}:dev")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "text,label\n", "has no rows"),
        ("a.csv", "text,label\nfine,x\none, two,y\n", "line 3 has 3 cells, not 2"),
        ("a.csv", 'text,label\n"fine, so",x\n"open,y\nmore,z\n', "line 3 has a quote"),
        ("a.json", '{"train": [{"text": "a"}], "test": [{"text": "b"}]}', "several tables, under 'train', 'test'"),
        ("a.xlsx", as_workbook(a=[["text"], ["b"]], b=[["text"], ["c"]]), "choose one with --sheet"),
        ("a.xlsx", "text,label", "not a readable workbook"),
        ("a.csv", "text,id\nfine,1\n", "name the label column with --label; its columns are 1 'text', 2 'id'"),
        ("a.csv", "id,label\n1,x\n", "name the text column with --text"),
        ("a.csv", "body,review,label\na,b,c\n", "name the text column with --text"),
        ("a.csv", "text,text,label\na,b,c\n", "name the text column with --text"),
        ("a.jsonl", '{"text": "a", "label": "x"}\n{"text": \n', "line 2 is not valid JSON"),
        ("a.jsonl", "[1]\n", "record 1 is not a JSON object"),
        ("a.jsonl", '{"text": ["a", "b"], "label": "x"}\n', "row 1 of column 'text' in .* holds a list"),
        ("a.jsonl.gz", gzip.compress(as_json_lines().encode())[:-9], "not a whole gzip file"),
        ("a.parquet", "text,label", "not a readable Parquet file"),
        ("a.docx", "text,label", "expected .csv"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_bad_files_are_named(rows_of, name, content, message):
    with pytest.raises(GfnetError, match=message):
        rows_of(name, content)


def test_a_text_past_the_limit_is_refused(rows_of, monkeypatch):
    assert rows_of("long.csv", as_csv([("x" * 200_000, "a")])) == [("x" * 200_000, "a")]
    monkeypatch.setattr(cells, "MAX_CHARACTERS", 1000)
    with pytest.raises(GfnetError, match=r"row 1 of column .* is longer than the limit"):
        rows_of("long.csv", as_csv([("x" * 1001, "a")]))


def test_a_text_that_looks_like_a_header_is_a_text(rows_of):
    rows = [("home|review|about", "x"), ("a|b|c", "y"), ("plain", "x")]
    assert rows_of("menu.csv", as_csv(rows)) == rows
