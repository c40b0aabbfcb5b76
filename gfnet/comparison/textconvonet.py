"""The TextConvoNet baseline (Soni, Chouhan and Rathore, 2023): convolutions within and across sentences.

A text is a grid with a row for each sentence and a word vector in each cell. A kernel of one row reads an n-gram, and
one of two rows reads the words at the same places in adjacent sentences. The strongest response of each filter goes
to a small perceptron.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gfnet.comparison.word_grids import BLANK, GridBatch, Grids, GridVocabulary
from gfnet.data.corpus import Corpus
from gfnet.data.labels import Label, count_classes, to_labels, to_targets
from gfnet.data.split import hold_out
from gfnet.data.task import task_of
from gfnet.distributed import ALONE, Ranks
from gfnet.encoders.static import load_word_vectors
from gfnet.features.normalise import standardise
from gfnet.hardware.transfer import to_device

KERNELS = ((1, 2), (1, 3), (2, 1), (2, 2))  # sentences × words
FILTERS = 32  # of each kernel
HIDDEN_WIDTH = 64
WORD_WIDTH = 128  # without pretrained vectors
WORD_SCALE = 0.1  # of a word vector's first values, small enough for training to reshape them
DROPOUT = 0.4
LEARNING_RATE = 2e-3
BATCH_SIZE = 32
HELD_OUT = 0.1
MOST_HELD_OUT = 5000  # rows
# Training goes in rounds, each an epoch within these bounds, and the held-out rows are scored after each.
FEWEST_STEPS = 25
MOST_STEPS = 1000
MOST_ROUNDS = 30
PATIENCE = 3


class TextConvoNet(nn.Module):
    """From texts' grids to their logits.

    Args:
        word_vectors: [words, width], from which training starts. The row of `BLANK` is zero, and stays so.
        classes: How many there are.
    """

    def __init__(self, word_vectors: Tensor, classes: int) -> None:
        super().__init__()
        width = word_vectors.size(1)
        self.words = nn.Embedding.from_pretrained(word_vectors, freeze=False, padding_idx=BLANK)
        self.kernels = nn.ModuleList(nn.Linear(height * length * width, FILTERS) for height, length in KERNELS)
        self.perceptron = nn.Sequential(
            nn.Dropout(DROPOUT),
            nn.Linear(len(KERNELS) * FILTERS, HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, classes),
        )

    def forward(self, batch: GridBatch) -> Tensor:
        """[texts, classes]"""
        return self.perceptron(self.strongest_responses(batch))

    def strongest_responses(self, batch: GridBatch) -> Tensor:
        """[texts, kernels · filters]: each filter's maximum over a text, after ReLU. A text without words has zeros."""
        vectors = self.words(batch.words)
        responses = []
        for kernel, patches in zip(self.kernels, batch.patches, strict=True):
            cells = vectors.index_select(0, patches.flatten())
            responses.append(kernel(cells.view(len(patches), kernel.in_features)))
        joined = torch.cat(responses, dim=1)
        zeros = joined.new_zeros(batch.texts, joined.size(1))  # a maximum that starts from zero includes the ReLU
        return zeros.scatter_reduce(0, batch.text_of[:, None].expand_as(joined), joined, "amax")


class Examples(NamedTuple):
    """Labelled texts."""

    grids: Grids
    targets: np.ndarray


def predict_by_textconvonet(
    train: Corpus,
    texts: Sequence[str],
    seed: int,
    device: torch.device = ALONE.device,
    vectors: str | None = None,
) -> list[Label]:
    """Fits the baseline and returns its label for each text.

    Args:
        train: Its labelled rows train the network, but for a tenth of them, which say when to stop.
        texts: The texts to classify.
        seed: On a CPU, the same seed gives the same labels.
        device: Where the network runs.
        vectors: Pretrained word vectors to start from, as the setting `word.vectors` names them. By default the
            words start at random.
    """
    classes = sorted(count_classes(train.labels))
    labelled = train.labelled()
    fitting, held = hold_out(labelled, min(HELD_OUT, MOST_HELD_OUT / len(labelled)), seed)
    if not len(held):  # no class has a row to spare
        held = fitting
    vocabulary = GridVocabulary.learn(fitting.texts)

    def examples(corpus: Corpus) -> Examples:
        return Examples(vocabulary.grids(corpus.texts), to_targets(corpus.labels, classes))

    training = examples(fitting)
    ranks = Ranks(device)
    with ranks.keeping_random_state():
        ranks.seed(seed)
        network = TextConvoNet(_first_word_vectors(vocabulary.words, vectors), len(classes)).to(device)
        _train(network, training, examples(held), np.random.default_rng(seed))
    scores = _scores(network, vocabulary.grids(texts))
    return to_labels(task_of(training.targets).likeliest(scores), classes)


def _first_word_vectors(words: Sequence[str], source: str | None) -> Tensor:
    """[1 + words, width], with zeros for `BLANK` in the first row."""
    if source is None:
        vectors = torch.randn(len(words), WORD_WIDTH)
    else:
        pretrained = load_word_vectors(source, words)
        vectors = torch.from_numpy(standardise(pretrained, [pretrained.shape[1]]))
    blank = torch.zeros(1, vectors.size(1))
    return torch.cat([blank, WORD_SCALE * vectors])


def _train(network: TextConvoNet, training: Examples, held: Examples, rng: np.random.Generator) -> None:
    """Leaves the network with the weights of the round that did best on the held-out rows."""
    task = task_of(training.targets)
    device = network.words.weight.device
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE, fused=device.type in ("cpu", "cuda"))
    steps = int(np.clip(math.ceil(len(training.targets) / BATCH_SIZE), FEWEST_STEPS, MOST_STEPS))
    batches = _endless_batches(len(training.targets), rng)

    best_standing = (math.inf, math.inf)
    best_round = 0
    best_weights = network.state_dict()
    for number in range(MOST_ROUNDS):
        network.train()
        for rows in islice(batches, steps):
            batch, targets = to_device((training.grids.batch(rows, KERNELS), training.targets[rows]), device)
            loss = task.loss(network(batch), targets) / len(rows)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        accuracy, held_loss = task.accuracy_and_loss(_scores(network, held.grids), held.targets)
        standing = (-accuracy, held_loss)
        if standing < best_standing:
            best_standing = standing
            best_round = number
            best_weights = copy.deepcopy(network.state_dict())
        elif number - best_round >= PATIENCE:
            break
    network.load_state_dict(best_weights)


def _endless_batches(rows: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The numbers of the rows in each batch, shuffled anew for each epoch."""
    while True:
        yield from np.array_split(rng.permutation(rows), math.ceil(rows / BATCH_SIZE))


@torch.no_grad()
def _scores(network: TextConvoNet, grids: Grids) -> np.ndarray:
    """The logits [texts, classes], without dropout."""
    network.eval()
    device = network.words.weight.device
    batches = np.split(np.arange(len(grids)), range(BATCH_SIZE, len(grids), BATCH_SIZE))
    logits = [network(to_device(grids.batch(rows, KERNELS), device)).cpu() for rows in batches]
    return torch.cat(logits).numpy()
