import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from gfnet.comparison import textconvonet, word_grids
from gfnet.comparison.textconvonet import FILTERS, KERNELS, TextConvoNet, predict_by_textconvonet
from gfnet.comparison.word_grids import BLANK, Grids, GridVocabulary
from gfnet.data.corpus import Corpus
from gfnet.data.ragged import Ragged, offsets_of
from gfnet.hardware.transfer import to_device
from gfnet.progress import log
from tests.conftest import TOPICS

CPU = torch.device("cpu")
WIDTH = 3


def corpus_of(rows):
    return Corpus([text for text, _ in rows], [label for _, label in rows])


def accuracy(predicted, rows):
    return np.mean([answer == label for answer, (_, label) in zip(predicted, rows, strict=True)])


def padded_convolutions(network, sentences):
    """torch's own convolutions on one text's padded grid, with the maximum taken over the cells that hold a word."""
    grid = torch.full((len(sentences) + 1, max(map(len, sentences)) + 3), BLANK)
    for row, sentence in enumerate(sentences):
        grid[row, : len(sentence)] = torch.tensor(sentence)
    image = network.words(grid).permute(2, 0, 1)
    maxima = []
    for kernel, size in zip(network.kernels, KERNELS, strict=True):
        weight = kernel.weight.view(FILTERS, *size, WIDTH).permute(0, 3, 1, 2)
        responses = functional.conv2d(image, weight, kernel.bias).relu()
        cells = [responses[:, row, column] for row, words in enumerate(sentences) for column in range(len(words))]
        maxima.append(torch.stack([torch.zeros(FILTERS), *cells]).amax(0))
    return torch.cat(maxima)


@given(st.lists(st.lists(st.lists(st.integers(0, 5), max_size=5), min_size=1, max_size=4), min_size=1, max_size=4))
def test_the_patches_give_two_dimensional_convolutions(texts):
    torch.manual_seed(0)
    network = TextConvoNet(torch.cat([torch.zeros(1, WIDTH), torch.randn(5, WIDTH)]), classes=2)
    sentences = Ragged.of(sentence for text in texts for sentence in text)
    grids = Grids(sentences, Ragged(np.arange(len(sentences)), offsets_of([len(text) for text in texts])))
    rows = np.arange(len(texts))[::-1]
    responses = network.strongest_responses(to_device(grids.batch(rows, KERNELS), CPU))
    torch.testing.assert_close(responses, torch.stack([padded_convolutions(network, texts[row]) for row in rows]))


def test_it_learns_topics_and_ignores_unlabelled_rows(make_rows):
    train, test = corpus_of([*make_rows(90), ("goal soup", None), ("", "food")]), make_rows(30, seed=1)
    assert accuracy(predict_by_textconvonet(train, corpus_of(test).texts, seed=0), test) > 0.9


def test_it_reads_across_sentences():
    """The label says whether two sentences open alike, which no n-gram within a sentence can tell."""
    rng = random.Random(0)
    openings = [rng.choices(["Goal", "Soup"], k=2) for _ in range(240)]
    rows = [(f"{a} is very good. {b} is very good.", "alike" if a == b else "unlike") for a, b in openings]
    rows = [(f"{text[:-1]} {number}.", label) for number, (text, label) in enumerate(rows)]  # so that none are copies
    assert accuracy(predict_by_textconvonet(corpus_of(rows[:200]), corpus_of(rows[200:]).texts, 0), rows[200:]) == 1


def test_several_labels_a_row():
    rng = random.Random(0)
    labels = [tuple(sorted(rng.sample(list(TOPICS), rng.randint(1, 2)))) for _ in range(200)]
    rows = [(" ".join(word for name in label for word in rng.sample(TOPICS[name], 4)), label) for label in labels]
    assert accuracy(predict_by_textconvonet(corpus_of(rows[:160]), corpus_of(rows[160:]).texts, 0), rows[160:]) > 0.9


def test_it_depends_on_its_seed_alone_and_leaves_the_callers_generator(make_rows):
    texts = [text for text, _ in make_rows(60)]
    train = Corpus(texts, random.Random(0).choices("abc", k=60))
    new_texts = [text for text, _ in make_rows(60, seed=1)]
    first = predict_by_textconvonet(train, new_texts, seed=0)
    torch.rand(1)
    state = torch.get_rng_state()
    assert predict_by_textconvonet(train, new_texts, seed=0) == first
    assert predict_by_textconvonet(train, new_texts, seed=1) != first
    assert torch.equal(torch.get_rng_state(), state)


def test_it_stops_when_the_held_out_rows_get_worse_and_keeps_the_best_round(make_rows, monkeypatch):
    scored_weights, scores = [], textconvonet._scores

    def worse_after_the_second_round(network, grids):
        scored_weights.append(network.words.weight.detach().clone())
        logits = scores(network, grids)
        return logits if len(scored_weights) == 2 else -logits

    monkeypatch.setattr(textconvonet, "_scores", worse_after_the_second_round)
    predict_by_textconvonet(corpus_of(make_rows(60)), ["goal"], seed=0)
    *rounds, final = scored_weights
    assert len(rounds) == 2 + textconvonet.PATIENCE
    assert torch.equal(final, rounds[1])
    assert not final[BLANK].any()


@pytest.mark.parametrize("texts", [[], [""], ["unseen", "..."]])
def test_a_corpus_with_no_known_word_and_no_row_to_spare(texts, monkeypatch):
    monkeypatch.setattr(textconvonet, "MOST_ROUNDS", 1)
    labels = predict_by_textconvonet(Corpus(["goal", "soup"], ["sport", "food"]), texts, seed=0)
    assert len(labels) == len(texts)
    assert set(labels) <= {"sport", "food"}


def test_pretrained_vectors_are_where_training_starts(tmp_path):
    (tmp_path / "vectors.txt").write_text("soup 3 -3\ngoal -3 3\n")
    vectors = textconvonet._first_word_vectors(["goal", "soup"], str(tmp_path / "vectors.txt"))
    torch.testing.assert_close(vectors, textconvonet.WORD_SCALE * torch.tensor([[0.0, 0], [-1, 1], [1, -1]]))


def test_a_long_text_is_cut_and_counted(monkeypatch):
    messages = []
    monkeypatch.setattr(word_grids, "LONGEST_TEXT", 10)
    monkeypatch.setattr(log, "info", lambda message, *values: messages.append(message % values))
    grids = GridVocabulary(["goal"]).grids(["goal " * 50, "goal"])
    assert grids.sentences.lengths.tolist() == [2, 1]
    assert messages == ["TextConvoNet reads only the first 10 characters of 1 texts"]
