"""Every preset and command on the simulated H100, and `full` on the simulated T4."""

import csv
import json
import pickle

import numpy as np
import pytest

from gfnet import TextClassifier
from gfnet.cli.main import main
from tests.conftest import TOPICS
from tests.gpu.conftest import SHORT
from tests.gpu.driver import on_gpu, operators
from tests.helpers import logged_steps, sigterm_after

TEXT = "the goal of the coach. Not good soup today."
TEXTS = [TEXT, "", "orbit", "garlic soup in the oven. " * 20]
SEPARATED = ["--label-separator", "|"]


def assert_answers_alike_on_the_cpu(model, card="H100"):
    """The encoders are in 16 bits on the GPU."""
    with on_gpu(card):
        on_device = TextClassifier.load(model).predict_proba(TEXTS)
    np.testing.assert_allclose(TextClassifier.load(model).predict_proba(TEXTS), on_device, atol=0.03)


@pytest.fixture
def use(gfnet, corpora, tmp_path):
    """Runs the commands that read a model, and gives its accuracy on the training file."""

    def run(data="one label", *options):
        model, rows = tmp_path / "model", [corpora[data], *options]
        scores = json.loads(gfnet("evaluate", model, *rows, "--json"))
        answers = gfnet("predict", model, *rows, "--top-k", 2).splitlines()
        gfnet("embed", model, *rows, "-o", tmp_path / "vectors.npy")
        vectors = np.load(tmp_path / "vectors.npy")
        assert len(vectors) == len(answers) >= 60
        assert np.isfinite(vectors).all()
        assert 0 < json.loads(gfnet("explain", model, TEXT, "--json"))["probability"] <= 1
        return scores["accuracy"]

    return run


def test_fast(gfnet, train_command, use, corpora, tmp_path):
    with on_gpu() as sim:
        gfnet(*train_command())
        assert use() > 0.9
        assert "salient" in gfnet("explain", tmp_path / "model", TEXT * 100)
        gfnet("report", tmp_path / "model", corpora["one label"], "-o", tmp_path / "report.html")
    assert "<svg" in (tmp_path / "report.html").read_text()
    for kernel in ("attend_backward", "cell_backward", "scan_backward"):
        assert operators(sim, f"triton {kernel}") > 8
    assert_answers_alike_on_the_cpu(tmp_path / "model")


def test_unlabelled_texts(gfnet, train_command, corpora, tmp_path):
    with on_gpu() as sim:
        gfnet(*train_command("--unlabelled", corpora["many labels"], settings=["views=neighbours"]))
        assert json.loads(gfnet("evaluate", tmp_path / "model", corpora["one label"], "--json"))["accuracy"] > 0.9
    assert operators(sim, "triton attend") >= 12  # six rounds in the fold, and six in the refit
    assert_answers_alike_on_the_cpu(tmp_path / "model")


@pytest.mark.parametrize("card", ["H100", "T4"])
def test_full(gfnet, train_command, use, tmp_path, card):
    with on_gpu(card) as sim:
        gfnet(*train_command("--preset", "full", settings=["tuning.recompute=true", "tuning.batch_tokens=100"]))
        assert use() > 0.9
    assert bool(operators(sim, "_flash_attention_backward")) == (card == "H100")
    assert_answers_alike_on_the_cpu(tmp_path / "model", card)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("deep-fusion", []), ("cographnet", []), ("fast", ["views=word,lexical", "word.vectors=glove.txt"])],
)
def test_the_papers_presets_and_word_vectors(gfnet, train_command, use, tmp_path, monkeypatch, preset, settings):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "glove.txt").write_text("".join(f"{word} {len(word)} 0.5\n" for word in TOPICS["food"]))
    with on_gpu() as sim:
        gfnet(*train_command("--preset", preset, settings=settings))
        use()
    assert operators(sim, "triton attend_backward") > 8
    assert_answers_alike_on_the_cpu(tmp_path / "model")


def test_several_labels_a_row(gfnet, train_command, use, tmp_path):
    with on_gpu():
        gfnet(*train_command("--preset", "full", *SEPARATED, data="many labels"))
        assert use("many labels", *SEPARATED) > 0.8
    assert_answers_alike_on_the_cpu(tmp_path / "model")


def test_a_graph_of_over_256_nodes(gfnet, train_command, tmp_path):
    """The corpus view computes its scores in another way there."""
    with on_gpu():
        gfnet(*train_command(data="large", settings=["views=corpus", "refit=false"]))
    assert_answers_alike_on_the_cpu(tmp_path / "model")


@pytest.mark.parametrize("card", ["H100", "T4"])
def test_other_architectures(gfnet, train_command, use, tiny_encoder, tmp_path, card):
    others = ",".join(map(tiny_encoder, ("distilbert", "mpnet", "gpt2", "t5", "xlnet")))
    with on_gpu(card):
        gfnet(*train_command("--preset", "full", encoders=others, settings=["views=encoder"]))
        use()
    assert_answers_alike_on_the_cpu(tmp_path / "model", card)


def stop_at_step(number, command):
    with sigterm_after(number):
        assert main([*command, "-q"]) == 143


@pytest.mark.parametrize("card", ["H100", "T4"])
def test_resuming_gives_the_unbroken_runs_bits(gfnet, train_command, tmp_path, card):
    def command(out):
        return train_command("--preset", "full", out=out, settings=["views=encoder,corpus"])

    with on_gpu(card):
        gfnet(*command("unbroken"))
        stop_at_step(13, command("resumed"))
        gfnet(*command("resumed"), "--resume")
        unbroken, resumed = (TextClassifier.load(tmp_path / out).transform(TEXTS) for out in ("unbroken", "resumed"))
    np.testing.assert_array_equal(resumed, unbroken)


def test_a_run_moves_from_a_gpu_to_the_cpu(gfnet, train_command, tmp_path):
    command = train_command("--preset", "full", settings=["views=encoder,corpus"])
    with on_gpu():
        stop_at_step(10, command)
    gfnet(*command, "--resume", "--device", "cpu", "--kernels", "reference")
    assert [step["step"] for step in logged_steps(tmp_path / "model")] == list(range(1, 17))


def test_compare(gfnet, corpora, encoders):
    ablations = ["gcn", "similarity-edges", "word-no-swiglu", "sentence-no-bigru", "fusion-joint", "fusion-word-frozen"]
    options = ["--encoders", encoders, "--seeds", 1, "--ablations", ",".join(ablations), "--json"]
    with on_gpu():
        table = json.loads(gfnet("compare", corpora["one label"], *options, "--set", *SHORT, "refit=false"))["models"]
    assert set(ablations) < table.keys()


def test_inspect(gfnet, corpora, encoders):
    with on_gpu() as sim:
        found = json.loads(gfnet("inspect", corpora["one label"], "--encoders", encoders, "--json"))
    assert found["estimate"]["seconds"] > 0
    assert operators(sim, "mm") > 0


def test_demo(gfnet, tiny_encoder, tmp_path):
    settings = [*SHORT, "views=encoder,lexical", "refit=false"]
    with on_gpu() as sim:
        output = gfnet("demo", "--out", tmp_path, "--encoders", tiny_encoder("bert"), "--set", *settings)
    assert output.count("predicted") == 5
    assert operators(sim, "_flash_attention_forward") > 0


def test_doctor_with_the_kernels_in_tritons_interpreter(gfnet):
    with on_gpu(interpret=True):
        output = gfnet("doctor", "--device", "cuda")
    assert "encoders run in bf16; kernels use triton" in output
    assert output.count(": ok, at") == 6


def test_the_estimator(corpora, encoders, tmp_path):
    with corpora["one label"].open() as file:
        texts, labels = zip(*list(csv.reader(file))[1:], strict=True)
    with on_gpu():
        model = TextClassifier(encoders=encoders, epochs=1, settings={"folds": 1}).fit(texts, labels)
        assert model.score(texts, labels) > 0.9
        assert len(model.transform(texts)) == len(texts)
        assert model.explain(TEXT).words
        assert pickle.dumps(model)
        model.save(tmp_path)
        np.testing.assert_allclose(TextClassifier.load(tmp_path).predict_proba(texts), model.predict_proba(texts), 1e-5)
