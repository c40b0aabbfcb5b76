"""A rough forecast of a run on this machine: the graph's size, memory, scratch disk and time."""

import json
import time
from pathlib import Path
from typing import Any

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

CHARACTERS_SAMPLED = 2 * 10**7
TOKENS_PER_WORD = 1.4
SIZES = {"minilm-l6": (6, 384), "minilm": (12, 384), "small": (12, 384), "distil": (6, 768), "large": (24, 1024)}
BASE = 12, 768
# Arithmetic in an epoch of a view, for each word and each document, at the rate of a large product.
VIEW_FLOPS = {"corpus": (4e5, 1.2e8), "word": (1.5e6, 1e7), "sentence": (3e5, 1e7)}
START_SECONDS, LIBRARY_BYTES = 15, 1.2e9


def _size(encoder: str) -> tuple[int, int]:
    """Layers and width, from a folder's settings or else from the name. Nothing is downloaded."""
    file = Path(encoder, "config.json")
    settings = json.loads(file.read_bytes()) if file.is_file() else {}
    layers, width = next((size for sign, size in SIZES.items() if sign in encoder.lower()), BASE)
    return settings.get("num_hidden_layers", layers), settings.get("hidden_size", width)


def _rates(config: Config) -> tuple[float, float]:
    """Operations a second, of the views and of the encoders."""
    device = choose_device(config.device)
    square, seconds = torch.ones(2 * [4096 if device.type == "cuda" else 1024], device=device), []
    for _ in range(4):
        start = time.perf_counter()
        (square @ square)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    rate = 2 * len(square) ** 3 / min(seconds)
    return rate, rate * {"fp32": 0.65, "int16": 1.2, "bf16": 4.0, "fp16": 4.0}[arithmetic_on(device, config.precision)]


def _folds(corpus: Corpus, config: Config) -> int:
    sizes = count_classes(corpus.labels)
    if not sizes:
        return 1
    labels = to_targets(corpus.labels, list(sizes))
    for_f1 = needs_rare_classes(objective_of(config, labels), labels)
    most = config.folds or usual_folds(for_f1)
    for folds in range(1, most):
        share = folds * config.held_out
        if are_enough(share * len(corpus.given_labels), [share * size for size in sizes.values()], for_f1):
            return folds
    return most


def estimate(corpus: Corpus, config: Config) -> dict[str, Any]:
    """The graph is built on a sample, so for a large corpus the keywords are a lower bound."""
    sample = corpus.texts[:: 1 + sum(map(len, corpus.texts)) // CHARACTERS_SAMPLED]
    blocks, rows, scale = ChunkedCorpus.of(sample), len(corpus), len(corpus) / len(sample)
    graph, words = build_corpus_graph(blocks, config.graph), scale * len(blocks.words.values)
    sentences = rows * np.mean([len(sentence_starts(text)) for text in sample[:: 1 + len(sample) // 500]])
    sizes = [_size(name) for name in config.encoders if config.views != ("lexical",)]
    weights, width = sum(12 * layers * width**2 for layers, width in sizes), sum(width for _, width in sizes)

    tokens, share = TOKENS_PER_WORD * words + 2 * rows, 1 - corpus.labels.count(None) / rows
    passes = config.encodes_documents + config.tune * (1 + 2.6 * share * min(config.tuning.epochs, 10))
    known = min(config.word.max_words, int((blocks.frequency > 1).sum()))
    folds = 1 + config.refits * (1 if config.tune else _folds(corpus, config))
    flops = [VIEW_FLOPS.get(view, (0, 0)) for view in config.views]
    epoch = share * sum(by_word * words + by_row * max(rows, 2048) for by_word, by_row in flops)
    rate, encoder_rate = _rates(config)
    seconds = 2 * weights * (passes * tokens + 4 * known) / encoder_rate + folds * config.training.epochs * epoch / rate
    classes = len(count_classes(corpus.labels))
    tables = 16 * 256 * len(graph.keywords) + 4 * width * (2 * known + min(rows, config.corpus.voters))
    memory = LIBRARY_BYTES + (weights + 35_000 * width) * (20 if config.tune else 6) + tables + 20 * words
    return {
        "keywords": len(graph.keywords),
        "edges": round(2 * scale * graph.frequency.sum() + graph.from_keywords.nnz),
        "memory_mb": round((memory + 8 * classes * min(words, config.lexical.max_features)) / 2**20, -2),
        "scratch_mb": round((4 * width * (3 * rows + sentences) + 50 * words) / 2**20),
        "seconds": round(START_SECONDS + seconds),
    }
