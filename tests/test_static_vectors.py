import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

from gfnet import TextClassifier
from gfnet.config import make_config
from gfnet.data.language import localise
from gfnet.encoders.static import load_word_vectors
from gfnet.errors import GfnetError
from tests.conftest import make_tokenizer

TOKENS = {"[UNK]": 0, "goal": 1, "##s": 2}
TABLE = np.array([[9, 9], [1, 2], [3, 6]], np.float32)


def write_model(folder, **tensors):
    Tokenizer(models.WordPiece(TOKENS, unk_token="[UNK]")).save(str(folder / "tokenizer.json"))
    save_file(tensors, folder / "model.safetensors")
    return str(folder)


@pytest.mark.parametrize(
    "tensors",
    [
        {"embeddings": TABLE},
        {"embedding.weight": TABLE.astype(np.float16)},
        {
            "embeddings": np.array([[1, 2]], np.int8),
            "mapping": np.zeros(3, np.int32),
            "weights": np.array([9.0, 1, 3]),
        },
    ],
    ids=["Model2Vec", "sentence-transformers", "shared rows"],
)
def test_a_word_is_the_mean_of_its_known_tokens(tmp_path, tensors):
    vectors = load_word_vectors(write_model(tmp_path, **tensors), ["goals", "soup", "goal"])
    assert vectors.dtype == np.float32
    assert vectors.tolist() == [[2, 4], [0, 0], [1, 2]]


def test_a_name_is_fetched_from_the_hub(tmp_path, monkeypatch):
    write_model(tmp_path, embeddings=TABLE)
    folders = {"maker/model": tmp_path}
    monkeypatch.setattr("gfnet.encoders.pretrained.cached_file", lambda name, file: str(folders[name] / file))
    assert load_word_vectors("maker/model", ["goal"]).tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"encoder.weight": TABLE}, "no table"),
        ({"embeddings": TABLE[:2]}, "lacks vectors"),
        ({"embeddings": TABLE * np.nan}, "not finite"),
    ],
)
def test_a_bad_model(tmp_path, tensors, message):
    with pytest.raises(GfnetError, match=message):
        load_word_vectors(write_model(tmp_path, **tensors), ["goal"])


def test_a_model_that_knows_no_word(tmp_path):
    with pytest.raises(GfnetError, match="none of the corpus's words"):
        load_word_vectors(write_model(tmp_path, embeddings=TABLE), ["soup"])


@pytest.mark.parametrize("source", ["glove.txt", "vectors/glove/6B.txt", "."])
def test_a_missing_source(tmp_path, monkeypatch, source):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(GfnetError, match="is no file of word vectors"):
        load_word_vectors(source, ["goal"])


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "The soup is very good today.", "minishlab/potion-base-32M"),
        ({}, "Die Suppe ist heute wirklich sehr gut.", None),
        ({"encoders": "mine"}, "The soup is very good today.", None),
        ({"encoders": "mine", "language": "en"}, "The soup is very good today.", "minishlab/potion-base-32M"),
        ({"word": {"vectors": "mine.txt"}}, "The soup is very good today.", "mine.txt"),
    ],
)
def test_the_presets_vectors_are_for_english_alone(settings, text, expected):
    config = localise(make_config({"preset": "cographnet"}, settings), [text] * 20)
    assert config.word.vectors_for(config.language) == expected


def test_a_saved_model_needs_its_vectors_no_more(gfnet, train_file, make_rows, tmp_path):
    source = tmp_path / "static"
    tokenizer = make_tokenizer("bert")
    tokenizer.save_pretrained(source)
    table = np.random.default_rng(0).normal(size=(len(tokenizer), 16))
    save_file({"embeddings": table}, source / "model.safetensors")
    settings = ["views=word", "language=en", f"word.english_vectors={source}", "word.learned=false", "folds=1"]
    gfnet("train", train_file, "--out", tmp_path / "model", "--set", *settings)
    shutil.rmtree(source)

    texts, labels = zip(*make_rows(30, seed=1), strict=True)
    assert np.mean(TextClassifier.load(tmp_path / "model").predict(list(texts)) == np.array(labels)) > 0.9
    assert str(tmp_path) not in (tmp_path / "model/gfnet.json").read_text()
