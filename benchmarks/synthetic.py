"""Generated texts, and encoders of real shapes with random weights, for a machine that has neither."""

from itertools import count, islice, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pyarrow.parquet
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, PreTrainedTokenizerFast

from gfnet.cli.outputs import serialise
from gfnet.data.corpus import Corpus
from gfnet.distributed import Ranks

WORDS = np.array(
    list(islice(("q" + "".join(x) for size in count(1) for x in product(ascii_lowercase, repeat=size)), 200_000)),
    object,
)
CLASSES = 20
SHARD_DOCUMENTS = 50_000
SHAPES = {
    "tiny": ("bert", {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 32}),
    "hollow": ("bert", {"hidden_size": 1536, "num_hidden_layers": 0}),
    "bert-base": ("bert", {}),
    "roberta-base": ("roberta", {"vocab_size": 50_265, "max_position_embeddings": 514}),
}


def zipf_corpus(lengths: np.ndarray, seed: int = 0) -> Corpus:
    """A word's chance falls as 1 / (rank + 2.7). A tenth of a text's words are shifted in rank by its class.

    Another tenth repeat one word, as real texts do. Otherwise no common word would become a keyword, and so a hub.
    """
    rng = np.random.default_rng(seed)
    texts = []
    labels = rng.integers(CLASSES, size=len(lengths))
    reach = np.log1p(len(WORDS) / 2.7)
    for length, label in zip(lengths, labels, strict=True):
        ranks = (2.7 * np.expm1(reach * rng.random(length))).astype(np.int64)
        ranks[: length // 10] += 100 * (1 + label)
        ranks[length - length // 10 :] = ranks[length // 2]
        texts.append(" ".join(WORDS[ranks % len(WORDS)]))
    return Corpus(texts, list(map(str, labels)))


def abstract_lengths(documents: int) -> np.ndarray:
    """Like ohsumed's, in BERT's tokens."""
    return np.random.default_rng(0).normal(280, 110, documents).clip(40, 500).astype(np.int64)


def review_lengths(documents: int) -> np.ndarray:
    """Like mr's, in BERT's tokens."""
    return np.random.default_rng(0).normal(25, 11, documents).clip(3, 70).astype(np.int64)


def random_encoder(shape: str, folder: Path) -> str:
    """Its tokenizer gives a token a word."""
    kind, sizes = SHAPES[shape]
    config = AutoConfig.for_model(kind, pad_token_id=1, **sizes)
    path = folder / shape
    pieces = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *WORDS[: config.vocab_size - 4]]
    tokenizer = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", None, [("[CLS]", 0), ("[SEP]", 2)])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]", model_max_length=512).save_pretrained(path)
    torch.manual_seed(0)
    AutoModel.from_config(config).save_pretrained(path)
    return str(path)


def write_rows(corpus: Corpus, path: Path) -> Path:
    records = ({"text": text, "label": label} for text, label in zip(corpus.texts, corpus.labels, strict=True))
    path.write_bytes(b"".join(serialise(records, path.suffix)))
    return path


def write_shards(folder: Path, documents: int, words: int, kind: str, ranks: Ranks) -> None:
    """A `zipf_corpus` in `parquet` or `jsonl` files, which the ranks write in turn. It is the same for any ranks."""
    first_rows = range(0, documents, SHARD_DOCUMENTS)
    for number in range(ranks.rank, len(first_rows), ranks.size):
        rows = min(SHARD_DOCUMENTS, documents - first_rows[number])
        corpus = zipf_corpus(np.full(rows, words), seed=number)
        path = folder / f"part-{number}.{kind}"
        if kind == "parquet":
            pyarrow.parquet.write_table(pyarrow.table({"text": corpus.texts, "label": corpus.labels}), path)
        else:
            write_rows(corpus, path)
    ranks.all_gather(None)  # waits until every shard is written
