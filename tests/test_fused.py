"""Encoders in int16, frozen and tuned, against transformers' model in fp32."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from gfnet.config import make_config
from gfnet.data.split import make_split
from gfnet.distributed import ALONE
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.encoders.stack import EncoderStack
from gfnet.hardware import arithmetic_on
from gfnet.io.read import read_corpus
from gfnet.model.folder import load_model, save_model
from gfnet.training.fit import fit
from gfnet_kernels.parity import error
from tests.encoding import vectors_of

CPU = torch.device("cpu")
TEXTS = ["goal", "", "the soup of today. not good", "orbit rocket [SEP] comet " * 30, "xyz"]
pytestmark = pytest.mark.skipif(arithmetic_on(CPU, "auto") != "int16", reason="this CPU has a better arithmetic")


@pytest.fixture(params=["wide-bert", "wide-roberta"])
def pair(request, tiny_encoder):
    pair = [HuggingFaceEncoder(tiny_encoder(request.param), 512, precision) for precision in ("auto", "fp32")]
    for encoder in pair:
        torch.manual_seed(0)
        for vector in (each for each in encoder.parameters() if each.dim() == 1):
            vector.data += 0.2 * torch.randn_like(vector)
    return pair


def test_frozen_vectors_are_close_and_do_not_depend_on_the_batch(pair):
    fused, plain = (EncoderStack([encoder]) for encoder in pair)
    vectors = fused.encode(TEXTS).vectors
    assert 0 < error(vectors, plain.encode(TEXTS).vectors) < 1e-3
    assert vectors.equal(torch.cat([fused.encode([text]).vectors for text in TEXTS]))


def test_gradients_are_close_and_new_weights_are_packed_afresh(pair):
    upstream, gradients = torch.randn(len(TEXTS), 128), []
    EncoderStack(pair).freeze(True).encode(TEXTS)
    for encoder in pair:
        vectors_of(encoder.requires_grad_(True).train(), TEXTS).backward(upstream)
        gradients.append(torch.cat([each.grad.flatten() for each in encoder.parameters()]))
        encoder.model.encoder.layer[0].output.dense.weight.data *= -1
    assert 0 < error(*gradients) < 2e-3
    assert error(*EncoderStack(pair).freeze(True).encode(TEXTS).vectors.chunk(2, dim=1)) < 1e-3


def test_a_saved_model_answers_alike_without_transformers(gfnet, tiny_encoder, train_file, tmp_path):
    encoders = ",".join(map(tiny_encoder, ("wide-bert", "wide-roberta")))
    flags = ["--preset", "full", "--epochs", 1, "--set", "views=encoder,sentence"]
    gfnet("train", train_file, "--out", tmp_path / "a", "--encoders", encoders, *flags)
    model = load_model(tmp_path / "a", CPU)
    save_model(model, tmp_path / "b")
    reloaded = EncoderStack.load(map(str, sorted(tmp_path.glob("b/model-1/encoder-?"))), model.config)
    np.testing.assert_array_equal(
        model.encoders.encode(TEXTS).sentences.values, reloaded.encode(TEXTS).sentences.values
    )

    command = [sys.executable, "-X", "importtime", "-m", "gfnet", "predict", tmp_path / "b", train_file]
    run = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert run.stdout.count("\n") == 120
    assert torch.cuda.is_available() or "transformers" not in run.stderr

    for file in ("model.safetensors", "tokenizer.json", "config.json", "tokenizer_config.json"):
        (tmp_path / "b/model-1/encoder-0" / file).write_text("{}")
        assert str(tmp_path / "b") in gfnet("predict", tmp_path / "b", train_file, fails=True)
        (tmp_path / "a/model-1/encoder-0" / file).replace(tmp_path / "b/model-1/encoder-0" / file)


def test_the_corpus_view_trains_in_int16_and_answers_as_its_saved_copy(tiny_encoder, train_file, tmp_path, monkeypatch):
    split = make_split(read_corpus(str(train_file)), 0.1, 0)
    schedule = {"epochs": 1, "epsilon": 1e-4}
    config = make_config(
        {"encoders": tiny_encoder("wide-bert"), "views": "corpus", "refit": False, "training": schedule}
    )
    model = fit(config, split, ALONE).model
    save_model(model, tmp_path)
    logits = model.logits(TEXTS)["corpus"]
    np.testing.assert_array_equal(logits, load_model(tmp_path, CPU).logits(TEXTS)["corpus"])

    monkeypatch.setattr("gfnet.views.layers.NARROWEST", 999)
    plain = fit(config, split, ALONE).model
    assert 0 < error(*(each.views["corpus"].network.gat.first_projection.weight for each in (model, plain))) < 1e-3


@pytest.mark.parametrize("preset", ["fast", "full"])
def test_every_view_and_command_in_int16(gfnet, tiny_encoder, train_file, tmp_path, preset):
    encoders = ",".join(map(tiny_encoder, ("wide-bert", "wide-roberta")))
    vectors = {}
    for precision in ("fp32", "auto"):
        model = tmp_path / precision
        settings = ["folds=1", "training.epsilon=1e-4", "tuning.epsilon=1e-4", f"precision={precision}"]
        flags = ["--preset", preset, "--epochs", 1, "--set", "training.epochs=1", *settings]
        gfnet("train", train_file, "--out", model, "--encoders", encoders, *flags)
        gfnet("embed", model, train_file, "--view", "encoder", "-o", tmp_path / "vectors.npy")
        vectors[precision] = torch.from_numpy(np.load(tmp_path / "vectors.npy"))
    assert [encoder.arithmetic for encoder in load_model(model, CPU).encoders.members] == ["int16"] * 2
    assert 0 < error(vectors["auto"], vectors["fp32"]) < 2e-3
    assert json.loads(gfnet("evaluate", model, train_file, "--json"))["accuracy"] > 0.95
    assert json.loads(gfnet("predict", model, train_file).splitlines()[0])["label"] == "sport"
    assert json.loads(gfnet("explain", model, "garlic soup in the oven", "--json"))["label"] == "food"
