import csv
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

from gfnet.analysis.metrics import score
from gfnet.cli.main import main
from gfnet.io.read import read_corpus


def test_predict_gives_a_line_a_row_and_keeps_columns(gfnet, trained, write_csv, tmp_path):
    rows = [("007", "garlic\nsoup\u2028oven\x85butter", "x"), ("008", "", ""), ("009", "comet orbit rocket", "y")]
    data = write_csv(rows, ("id", "text", "label"))
    output = gfnet("predict", trained, data, "--keep", "id", "--keep", "text", "--keep", "label")
    answers = [json.loads(line) for line in output.splitlines()]
    assert [(answer["id"], answer["text"], answer["input_label"]) for answer in answers] == rows
    assert (answers[0]["label"], answers[2]["label"]) == ("food", "space")
    assert all(1 / 3 <= answer["probability"] <= 1 for answer in answers)

    assert gfnet("predict", trained, data, "-o", tmp_path / "out.jsonl") == ""
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert written == [{key: answer[key] for key in ("label", "probability")} for answer in answers]


def test_top_k(gfnet, trained, train_file):
    for answer in map(json.loads, gfnet("predict", trained, train_file, "--top-k", 9).splitlines()):
        probabilities = [entry["probability"] for entry in answer["top"]]
        assert answer["top"][0] == {key: answer[key] for key in ("label", "probability")}
        assert (len(probabilities), probabilities, sum(probabilities)) == (
            3,
            sorted(probabilities)[::-1],
            pytest.approx(1, abs=1e-5),
        )


def test_a_formula_stays_text_in_a_spreadsheet(gfnet, trained, write_csv, tmp_path):
    cells = ["=SUM(A1)", "+1+1", "@home", "-2+3", " =1", "-5", "a=b", "café"]
    data = write_csv([(cell, "soup") for cell in cells], ("=id", "text"))
    gfnet("predict", trained, data, "--keep", "=id", "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        written = [row[0] for row in csv.reader(file)]
    assert written == ["'=id", "'=SUM(A1)", "'+1+1", "'@home", "'-2+3", "'=1", "-5", "a=b", "café"]


def test_standard_input_gets_an_answer_for_every_line(gfnet, trained, monkeypatch):
    lines = "garlic, soup\r\n\r\ncomet\u2028orbit\x85probe, rocket\r\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
    answers = [json.loads(line)["label"] for line in gfnet("predict", trained, "-").splitlines()]
    assert (len(answers), answers[::2]) == (3, ["food", "space"])


def test_a_model_remembers_its_columns(gfnet, write_csv, make_rows, tmp_path):
    data = write_csv(
        [(text, "nothing at all to see", y, "x") for text, y in make_rows(60)], ("a", "body", "b", "label")
    )
    gfnet("train", data, "--out", tmp_path, "--text", "a,body", "--label", "b", "--set", "views=lexical")
    assert json.loads(gfnet("evaluate", tmp_path, data, "--json"))["accuracy"] == 1


def test_evaluate_counts_the_rows_that_training_saw(gfnet, write_csv, make_rows, tmp_path):
    rows = make_rows(30)
    gfnet("train", write_csv([*rows, ("zebra", "")]), "--out", tmp_path, "--set", "views=lexical")
    test = write_csv([(rows[0][0].upper().replace(" ", "  "), "food"), rows[1], ("zebra", "food"), ("new", "food")])
    assert "2 of these 4 rows were seen in training.\n1 more" in gfnet("evaluate", tmp_path, test)


def test_inspect(gfnet, write_csv, make_rows):
    rows = make_rows(30)
    data = write_csv([*rows, (rows[0][0].upper(), "Food"), rows[1], ("", "food"), ("no label here", "")])
    assert json.loads(gfnet("inspect", data, "--json"))["classes"] == {"food": 13, "space": 10, "sport": 10}
    found = json.loads(gfnet("inspect", data, "--exact-labels", "--json", "--set", "language=en"))
    assert (found["rows"], found["classes"]) == (34, {"food": 12, "space": 10, "sport": 10, "Food": 1})
    assert [found[key] for key in ("unlabelled", "empty_texts", "duplicates")] == [1, 1, 2]
    assert (found["conflicting_rows"], found["lookalike_labels"]) == ([[1, 31]], [["Food", "food"]])
    assert found["words"]["most"] == max(len(text.split()) for text, _ in rows)
    assert 0 < found["estimate"]["keywords"] < found["estimate"]["edges"]
    assert "'Food' and 'food'" in gfnet("inspect", data, "--exact-labels")
    assert json.loads(gfnet("inspect", write_csv([("...",)], ("text",)), "--json"))["classes"] == {}


def test_a_blank_line_is_reported(trained, tmp_path, capsys):
    (tmp_path / "gap.csv").write_text("text\nsoup\n\ngoal\n\n")
    assert main(["predict", str(trained), str(tmp_path / "gap.csv"), "-q"]) == 0
    out, err = capsys.readouterr()
    assert out.count("\n") == 2
    assert "1 blank rows, the first on line 3" in err


def test_evaluate(gfnet, trained, write_csv):
    space = "comet orbit probe"
    data = write_csv([("garlic soup oven", "food"), (space, "space"), (space, "\x1b[2J"), ("goal", "")])
    scores = json.loads(gfnet("evaluate", trained, data, "--json"))
    assert (scores["rows"], scores["accuracy"]) == (3, pytest.approx(2 / 3))
    assert scores["classes"]["food"] == {"precision": 1, "recall": 1, "f1": 1, "average_precision": 1, "rows": 1}
    assert scores["classes"]["space"]["precision"] == 0.5
    assert list(scores["views"]) == ["encoder", "corpus", "word", "sentence", "lexical", "kernel", "names"]
    table = gfnet("evaluate", trained, data)
    assert "66.7" in table
    assert "\x1b" not in table


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.sampled_from("bcde")), min_size=1))
def test_scores_match_scikit_learn(pairs):
    truth, predicted = zip(*pairs, strict=True)
    scores = score(truth, predicted)
    macro = precision_recall_fscore_support(truth, predicted, average="macro", zero_division=0)[:3]
    ours = [scores[key] for key in ("accuracy", "macro_precision", "macro_recall", "macro_f1")]
    assert ours == pytest.approx([accuracy_score(truth, predicted), *macro])


def test_embed(gfnet, trained, train_file, tmp_path):
    gfnet("embed", trained, train_file, "-o", tmp_path / "all.npy")
    gfnet("embed", trained, train_file, "-o", tmp_path / "one.parquet", "--view", "corpus", "--keep", "label")
    assert (
        pyarrow.parquet.read_table(tmp_path / "one.parquet")["label"].to_pylist() == read_corpus(str(train_file)).labels
    )
    joined = np.load(tmp_path / "all.npy")
    corpus = np.stack(pyarrow.parquet.read_table(tmp_path / "one.parquet")["embedding"].to_numpy())
    assert (joined.shape, joined.dtype, corpus.dtype) == ((120, 16 + 24 + 64 + 96 + 192), np.float32, np.float32)
    assert np.array_equal(joined[:, 40:104], corpus)
    np.testing.assert_allclose([np.linalg.norm(part, axis=1) for part in (joined[:, :40], corpus)], 1, rtol=1e-5)


def test_labels_are_kept_as_typed(gfnet, encoders, write_csv, tmp_path):
    labels = {"z": "goal", "007": "soup", "7": "orbit", "NA": "oven", "None": "comet", "é": "coach"}
    data = write_csv([(f"{word} " * n, label) for label, word in labels.items() for n in range(1, 9)])
    gfnet("train", data, "--out", tmp_path, "--encoders", encoders, "--epochs", 2)
    answers = [json.loads(line)["label"] for line in gfnet("predict", tmp_path, data).splitlines()]
    assert answers == read_corpus(str(data)).labels


def test_labels_that_look_alike_are_pointed_out(write_csv, capsys, tmp_path):
    data = write_csv([("a", "pos"), ("b", "pos"), ("c", "Pos."), ("d", "neg")])
    assert main(["train", str(data), "--out", str(tmp_path), "--set", "views=lexical", "-q"]) == 0
    assert "['Pos.', 'pos']" in capsys.readouterr().err


def test_valid_and_unlabelled_files(gfnet, encoders, train_file, write_csv, make_rows, tmp_path):
    valid, more = write_csv(make_rows(7, seed=5)), write_csv([("zebra",), ("a zebra",)], ("text",))
    flags = ["--valid", valid, "--unlabelled", more, "--encoders", encoders, "--epochs", 1]
    assert "Scores on 7 held-out" in gfnet("train", train_file, "--out", tmp_path, *flags)
    assert "zebra" in json.loads((tmp_path / "model-1/vocabulary.json").read_text())


def test_doctor(gfnet):
    output = gfnet("doctor")
    assert f"torch {torch.__version__}" in output
    assert "kernels use numba" in output
    assert output.count(": ok, at") >= 3


def test_doctor_reports_a_wrong_kernel(monkeypatch, capsys):
    monkeypatch.setattr("gfnet_kernels.swiglu_gru.reference.gate", lambda a, b, h, candidate: a[:, :96] + b[:, :96] + h)
    assert main(["doctor"]) == 1
    assert "SwiGLU-GRU cell, float32: WRONG" in capsys.readouterr().out


def test_demo(gfnet, tiny_encoder, tmp_path):
    flags = ["--out", tmp_path, "--encoders", tiny_encoder("bert"), "--epochs", 1, "--set", "folds=1"]
    output = gfnet("demo", *flags)
    corpus = read_corpus(str(tmp_path / "docstrings.csv"))
    assert len(set(corpus.texts)) == len(corpus) > 800
    assert {"asyncio", "email", "xml"} < set(corpus.labels)
    accuracy = {line.split()[0]: float(line.split()[1]) for line in output.splitlines()[3:11]}
    assert list(accuracy) == ["encoder", "corpus", "word", "sentence", "lexical", "kernel", "names", "fusion"]
    assert accuracy["fusion"] > 75
    assert output.count("predicted") == 5
    assert "--overwrite" in gfnet("demo", *flags, fails=True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train missing.csv --out {new}", "there is no file missing.csv"),
        ("train {data} --out {new} --set corpus.haeds=2", "did you mean corpus.heads?"),
        ("train {data} --out {new} --class-weights fod=2", "names 'fod', which is no class"),
        ("predict {model} {data} --top-k 0", "at least 1"),
        ("predict {model} {data} -o {new}.xlsx", ".jsonl, .csv or .tsv"),
        ("embed {model} {data} -o {new}.npy --keep label", "needs a .parquet"),
        ("explain {model} soup --label fod", "no class 'fod'; it has 'food'"),
        ("report {model} {data} -o {data}", "would overwrite the input"),
        ("train {data}", "required: --out"),
        ("train {data} --out {model}", "already holds a model"),
        ("train {data} --out {data}/model", "cannot write to"),
        ("train {data} --out {new} --label topic", "no column 'topic'; its columns are 1 'text', 2 'label'"),
        ("train {data} --out {new} --text 2", "the same column"),
        ("train {data} --out {new} --encoders no/such-encoder", "cannot load the encoder no/such-encoder"),
        ("train {data} --out {new} --encoding nonsense", "nonsense"),
        ("train {data} --out {new} --config missing.yaml", "missing.yaml"),
        ("train {data} --out {new} --epochs 0", "training.epochs"),
        ("predict {new} {data}", "not a model folder"),
        ("predict {model} {data} -o {data}", "would overwrite the input"),
        ("predict {model} {data} -o {new}/out.jsonl", "cannot write"),
        ("evaluate {model} {data} --text 2 --label 1", "are not the model's"),
        ("embed {model} {data} -o {new}.csv", ".npy or .parquet"),
        ("embed {model} {data} -o {new}.npy --view lexical", "it has encoder, corpus"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(gfnet, trained, train_file, tmp_path, command, message):
    arguments = [word.format(data=train_file, model=trained, new=tmp_path / "new") for word in command.split()]
    assert message in gfnet(*arguments, fails=True)
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "gfnet", "--help"], capture_output=True, text=True)
    assert "evaluate" in run.stdout
    assert "numpy" not in run.stderr
