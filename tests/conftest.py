"""Tiny random encoders and a made-up corpus, so that no test downloads anything."""

import csv
import os
import random
import string

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1", TRANSFORMERS_VERBOSITY="error")

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from gfnet.cli.main import main

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
torch.set_num_threads(1)  # the tensors are tiny

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

TOPICS = {
    "sport": ["goal", "match", "coach", "league", "striker", "referee", "stadium", "tackle"],
    "food": ["soup", "butter", "oven", "recipe", "garlic", "dough", "pepper", "simmer"],
    "space": ["orbit", "rocket", "comet", "lunar", "probe", "nebula", "launch", "crater"],
}
COMMON = ["the", "of", "not", "good", "today", "people", "very", "small"]
WORDS = [*COMMON, *(word for words in TOPICS.values() for word in words)]

LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
BERT = {**LAYERS, "intermediate_size": 32, "hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
WIDE = {"hidden_size": 128, "intermediate_size": 192, "initializer_range": 0.1}  # enough for the int16 kernels
DROPOUT = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1}
ARCHITECTURES = {
    "bert": {**BERT, "max_position_embeddings": 32},
    "roberta": {**BERT, "hidden_size": 24, "max_position_embeddings": 34},
    "wide-bert": {**BERT, **WIDE, "max_position_embeddings": 32},
    "wide-roberta": {**BERT, **WIDE, "max_position_embeddings": 34},
    "noisy-roberta": {**BERT, **DROPOUT, "max_position_embeddings": 34},
    "xlm-roberta": {**BERT, "max_position_embeddings": 34},
    "electra": {**BERT, "embedding_size": 8, "max_position_embeddings": 32},
    "distilbert": {**LAYERS, "hidden_dim": 32, "max_position_embeddings": 32},
    "mpnet": {**BERT, "max_position_embeddings": 34},
    "gpt2": {**LAYERS, "max_position_embeddings": 32},
    "xlnet": {**LAYERS, "d_head": 8, "d_inner": 32},
    "t5": {**LAYERS, "d_kv": 8, "d_ff": 32},
}


def make_tokenizer(architecture):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    letters = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    # RoBERTa spells out half of the words, so that the two encoders see different lengths.
    pieces = [
        "[CLS]",
        "[PAD]",
        "[SEP]",
        "[UNK]",
        *letters,
        *WORDS[:: 2 if architecture in ("roberta", "noisy-roberta") else 1],
    ]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    template = {"gpt2": "$A", "t5": "$A [SEP]", "xlnet": "$A [SEP] [CLS]"}.get(architecture, "[CLS] $A [SEP]")
    tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=[("[CLS]", 0), ("[SEP]", 2)])
    specials = {f"{name}_token": f"[{name.upper()}]" for name in ("cls", "pad", "sep", "unk")}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, **specials)


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    os.environ["GFNET_CACHE"] = str(tmp_path_factory.mktemp("vectors"))
    os.environ["HF_DATASETS_CACHE"] = str(tmp_path_factory.mktemp("datasets"))


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """Gives the folder of a random encoder of some architecture."""
    from transformers import AutoConfig, AutoModel

    root = tmp_path_factory.mktemp("encoders")

    def folder(architecture, seed=0):
        path = root / f"{architecture}-{seed}"
        if not path.exists():
            tokenizer = make_tokenizer(architecture)
            ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
            torch.manual_seed(seed)
            config = AutoConfig.for_model(
                architecture.removeprefix("wide-").removeprefix("noisy-"),
                **{"initializer_range": 0.2} | ARCHITECTURES[architecture],
                **ids,
            )
            AutoModel.from_config(config).save_pretrained(path)
            tokenizer.save_pretrained(path)
        return str(path)

    return folder


@pytest.fixture(scope="session")
def encoders(tiny_encoder):
    return f"{tiny_encoder('bert')},{tiny_encoder('roberta')}"


@pytest.fixture(scope="session")
def make_rows():
    """Gives (text, label) pairs in which the topic words give the label away."""

    def rows(count, seed=0):
        rng = random.Random(seed)
        made = []
        for label in (list(TOPICS) * count)[:count]:
            words = rng.choices(TOPICS[label], k=rng.randint(3, 9)) + rng.choices(COMMON, k=rng.randint(1, 5))
            made.append((" ".join(rng.sample(words, len(words))), label))
        return made

    return rows


@pytest.fixture
def rows(make_rows):
    return [*make_rows(30), ("", "food")]


@pytest.fixture
def make_data(rows):
    """Gives a training set of `rows`, with random vectors from two encoders."""
    from gfnet.config import make_config
    from gfnet.data.ragged import Ragged, offsets_of
    from gfnet.features.chunks import ChunkedCorpus
    from gfnet.features.documents import Documents
    from gfnet.views.training_set import TrainingSet

    def encode_words(words):
        return torch.randn(len(words), 10).numpy(), [4, 6]

    def made(**settings):
        torch.manual_seed(0)
        corpus = ChunkedCorpus.of([text for text, _ in rows])
        names, labels = np.unique([label for _, label in rows], return_inverse=True)
        offsets = offsets_of([1 + 3 * row % 5 for row in range(len(rows))])
        vectors = torch.randn(len(rows), 10).numpy()
        sentences = Ragged(torch.randn(offsets[-1], 10).numpy(), offsets)
        documents = Documents(corpus.words, corpus.words, vectors, sentences)
        return TrainingSet.of(make_config(settings), documents, labels, 3, [4, 6], corpus, encode_words, names.tolist())

    return made


@pytest.fixture
def data(make_data):
    return make_data()


@pytest.fixture(scope="session")
def write_csv(tmp_path_factory):
    def write(rows, header=("text", "label")):
        path = tmp_path_factory.mktemp("data") / "rows.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *rows])
        return path

    return write


@pytest.fixture(scope="session")
def train_file(write_csv, make_rows):
    return write_csv(make_rows(120))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, train_file, tiny_encoder):
    """The folder of a `fast` model. Tests that change it work on a copy.

    It does not use `encoders`, which some folders override, or it would depend on which test asked for it first.
    """
    encoders = f"{tiny_encoder('bert')},{tiny_encoder('roberta')}"
    folder = tmp_path_factory.mktemp("trained")
    assert main(["train", str(train_file), "--out", str(folder), "--encoders", encoders, "--set", "folds=1", "-q"]) == 0
    return folder


@pytest.fixture
def gfnet(capsys):
    """Runs a command and gives its output. With `fails`, checks for one line and gives that."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        try:
            status = main([*map(str, arguments), "-q"])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert not out
            assert err.startswith("gfnet: ")
            assert err.count("\n") == 1
        return err if fails else out

    return run
