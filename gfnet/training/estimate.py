"""A rough forecast of a run on this machine: the graph's size, memory, scratch disk and time."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from gfnet.config import Config
from gfnet.data.corpus import Corpus
from gfnet.data.labels import count_classes, to_targets
from gfnet.data.split import are_enough, usual_folds
from gfnet.features.chunks import ChunkedCorpus
from gfnet.features.sentences import sentence_starts
from gfnet.graphs.corpus import build_corpus_graph
from gfnet.hardware import arithmetic_on, choose_device
from gfnet.solvers.decision import needs_rare_classes, objective_of
from gfnet.solvers.ridge import BLOCK_ROWS


class _EncoderSize(NamedTuple):
    layers: int
    width: int


CHARACTERS_SAMPLED = 2 * 10**7
TEXTS_SAMPLED_FOR_SENTENCES = 500
TOKENS_PER_WORD = 1.4
SPECIAL_TOKENS = 2  # around each document
TOKENS_OF_A_LONE_WORD = 4
ENCODER_VOCABULARY = 35_000
# By a part of the encoder's name. The first that matches counts.
ENCODER_SIZES = {
    "minilm-l6": _EncoderSize(6, 384),
    "minilm": _EncoderSize(12, 384),
    "small": _EncoderSize(12, 384),
    "distil": _EncoderSize(6, 768),
    "large": _EncoderSize(24, 1024),
}
BASE_SIZE = _EncoderSize(12, 768)
# Arithmetic in an epoch of a view, for each word and each document, at the rate of a large product.
VIEW_FLOPS = {"corpus": (4e5, 1.2e8), "word": (1.5e6, 1e7), "sentence": (3e5, 1e7)}
LEAST_ROWS = 2048  # an epoch over fewer takes about as long
# The encoders' speed in each arithmetic, over that of a large fp32 product.
ENCODER_SPEEDS = {"fp32": 0.65, "int16": 1.2, "bf16": 4.0, "fp16": 4.0}
PASSES_IN_A_TUNING_EPOCH = 2.6  # forward passes that cost as much
MOST_TUNING_EPOCHS = 10  # before a run usually stops early
START_SECONDS = 15
LIBRARY_BYTES = 1.2e9
FLOAT_BYTES = 4


@dataclass(frozen=True)
class _Workload:
    """The sizes that a run's costs follow from."""

    rows: int
    labelled_share: float
    classes: int
    words: float  # in all documents together
    sentences: float
    vocabulary: int  # of the word view
    keywords: int
    edges: float
    encoder_weights: int  # of all encoders together, without their embeddings
    encoder_width: int


def estimate(corpus: Corpus, config: Config) -> dict[str, Any]:
    """The `keywords`, `edges`, `memory_mb`, `scratch_mb` and `seconds` of training on this corpus.

    The graph is built on a sample, so for a large corpus the keywords are a lower bound. Nothing is downloaded.
    """
    workload = _measure(corpus, config)
    return {
        "keywords": workload.keywords,
        "edges": round(workload.edges),
        "memory_mb": round(_memory_bytes(workload, config) / 2**20, -2),
        "scratch_mb": round(_scratch_bytes(workload) / 2**20),
        "seconds": round(_seconds(workload, config, _fits(corpus, config))),
    }


def epoch_flops(view: str, words: float, rows: int) -> float:
    """The arithmetic in an epoch of a built-in view, on that many rows with that many words in all."""
    by_word, by_row = VIEW_FLOPS.get(view, (0, 0))
    return by_word * words + by_row * max(rows, LEAST_ROWS)


def _measure(corpus: Corpus, config: Config) -> _Workload:
    rows = len(corpus)
    characters = sum(map(len, corpus.texts))
    sample = corpus.texts[:: 1 + characters // CHARACTERS_SAMPLED]
    scale = rows / len(sample)
    chunks = ChunkedCorpus.of(sample)
    graph = build_corpus_graph(chunks, config.graph)
    few_texts = sample[:: 1 + len(sample) // TEXTS_SAMPLED_FOR_SENTENCES]
    sentence_counts = [len(sentence_starts(text)) for text in few_texts]
    repeated_words = int(np.count_nonzero(chunks.frequency > 1))

    encoders = () if config.views == ("lexical",) else config.encoders
    sizes = [_encoder_size(name) for name in encoders]
    return _Workload(
        rows=rows,
        labelled_share=1 - corpus.labels.count(None) / rows,
        classes=len(count_classes(corpus.labels)),
        words=scale * len(chunks.words.values),
        sentences=rows * np.mean(sentence_counts),
        vocabulary=min(config.word.max_words, repeated_words),
        keywords=len(graph.keywords),
        edges=2 * scale * graph.frequency.sum() + graph.from_keywords.nnz,
        encoder_weights=sum(12 * size.layers * size.width**2 for size in sizes),
        encoder_width=sum(size.width for size in sizes),
    )


def _encoder_size(encoder: str) -> _EncoderSize:
    """From a folder's settings, or else from the name."""
    matches = (size for sign, size in ENCODER_SIZES.items() if sign in encoder.lower())
    guess = next(matches, BASE_SIZE)
    file = Path(encoder, "config.json")
    if not file.is_file():
        return guess
    settings = json.loads(file.read_bytes())
    return _EncoderSize(settings.get("num_hidden_layers", guess.layers), settings.get("hidden_size", guess.width))


def _memory_bytes(workload: _Workload, config: Config) -> float:
    parameters = workload.encoder_weights + ENCODER_VOCABULARY * workload.encoder_width
    bytes_per_parameter = 20 if config.tune else 6
    encoders = parameters * bytes_per_parameter
    keyword_vectors = 16 * 256 * workload.keywords  # with their gradients and AdamW's state
    voters = min(workload.rows, config.corpus.voters)
    kept = _kernel_rows(workload, config)
    vector_tables = FLOAT_BYTES * workload.encoder_width * (2 * workload.vocabulary + voters + sum(kept))
    kernel_matrices = 2 * FLOAT_BYTES * min(max(kept, default=0), BLOCK_ROWS) ** 2
    documents = 20 * workload.words
    svms = 8 * workload.classes * min(workload.words, config.lexical.max_features)
    return LIBRARY_BYTES + encoders + keyword_vectors + vector_tables + kernel_matrices + documents + svms


def _kernel_rows(workload: _Workload, config: Config) -> list[float]:
    """The rows of each view that is a kernel regression."""
    rows = []
    if "kernel" in config.views:
        rows.append(min(workload.rows * workload.labelled_share, config.kernel.documents))
    if "neighbours" in config.views and workload.labelled_share < 1:
        rows.append(min(workload.rows, config.neighbours.documents))
    return rows


def _scratch_bytes(workload: _Workload) -> float:
    vectors = 3 * workload.rows + workload.sentences
    return FLOAT_BYTES * workload.encoder_width * vectors + 50 * workload.words


def _seconds(workload: _Workload, config: Config, fits: int) -> float:
    passes = 1.0 if config.encodes_documents else 0.0  # of the encoders over the corpus
    if config.tune:
        epochs = min(config.tuning.epochs, MOST_TUNING_EPOCHS)
        passes += PASSES_IN_A_TUNING_EPOCH * workload.labelled_share * epochs
        passes += 1  # the tuned encoders read it afresh
    corpus_tokens = TOKENS_PER_WORD * workload.words + SPECIAL_TOKENS * workload.rows
    tokens = passes * corpus_tokens + TOKENS_OF_A_LONE_WORD * workload.vocabulary
    encoder_flops = 2 * workload.encoder_weights * tokens

    each_epoch = sum(epoch_flops(view, workload.words, workload.rows) for view in config.views)
    view_flops = fits * config.training.epochs * workload.labelled_share * each_epoch
    for rows in _kernel_rows(workload, config):
        block = min(rows, BLOCK_ROWS)
        view_flops += fits * rows * block * (2 * workload.encoder_width + block / 3)

    device = choose_device(config.device)
    rate = _flops_per_second(device)
    encoder_rate = rate * ENCODER_SPEEDS[arithmetic_on(device, config.precision)]
    return START_SECONDS + encoder_flops / encoder_rate + view_flops / rate


def _flops_per_second(device: torch.device) -> float:
    """Of the quickest of a few large matrix products."""
    size = 4096 if device.type == "cuda" else 1024
    square = torch.ones(size, size, device=device)
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        product = square @ square
        product[0, 0].item()  # waits for the device
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def _fits(corpus: Corpus, config: Config) -> int:
    """How many times the views are fitted: on each fold, and in the refit."""
    if not config.refits:
        return 1
    folds = 1 if config.tune else _folds(corpus, config)
    return folds + 1


def _folds(corpus: Corpus, config: Config) -> int:
    sizes = count_classes(corpus.labels)
    if not sizes:
        return 1
    targets = to_targets(corpus.labels, list(sizes))
    for_f1 = needs_rare_classes(objective_of(config, targets), targets)
    most = config.folds or usual_folds(for_f1)
    labelled = len(corpus.given_labels)
    for folds in range(1, most):
        share = folds * config.held_out
        held_sizes = [share * size for size in sizes.values()]
        if are_enough(share * labelled, held_sizes, for_f1):
            return folds
    return most
