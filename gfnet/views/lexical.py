"""The lexical view: a linear SVM on TF-IDF n-grams."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gfnet.config import Config
from gfnet.data.ragged import Ragged, offsets_of
from gfnet.features.lexical import LexicalBatch, LexicalFeatures, LexicalSpec
from gfnet.solvers.one_vs_rest import fit_one_vs_rest
from gfnet.views.base import Network, Output, TrainingModule, ViewType
from gfnet.views.layers import logits_of_estimates
from gfnet.views.registry import register_view
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation


class LexicalNetwork(Network):
    """A sparse product with the SVMs' weights."""

    has_vector = False
    term_tensors = ("weight",)
    weight: Tensor
    bias: Tensor

    def __init__(self, spec: LexicalSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.spec = spec
        self.register_buffer("weight", torch.empty(spec.terms, spec.classes))
        self.register_buffer("bias", torch.empty(spec.classes))

    def forward(self, batch: LexicalBatch, vectors: Tensor) -> Output:
        scores = functional.embedding_bag(
            batch.ngrams, self.weight, batch.starts, mode="sum", per_sample_weights=batch.weights
        )
        scores = scores + self.bias
        if self.spec.as_estimates:  # under the squared hinge loss, a score estimates 2p − 1
            scores = logits_of_estimates((scores + 1) / 2, self.spec.multilabel)
        return Output(scores[:, None], None)


@register_view("lexical")
class LexicalTraining(TrainingModule):
    """Solves the SVMs exactly."""

    view_type = ViewType(LexicalSpec, LexicalFeatures, LexicalNetwork)
    features: LexicalFeatures

    def __init__(self, config: Config, data: TrainingSet) -> None:
        super().__init__(config, data)
        self.settings = config.lexical
        self.features = LexicalFeatures.fit(
            data.corpus, data.documents.terms, self.settings, data.classes, data.task.multilabel
        )
        self.network = LexicalNetwork(self.features.spec)

    def solve(self, data: TrainingSet) -> bool:
        def pieces() -> Iterator[tuple[np.ndarray, ...]]:
            for rows in data.labelled_chunks():
                matrix = self.features.matrix(data.documents.terms.take(rows))
                yield matrix.data, matrix.indices.astype(np.int32), np.diff(matrix.indptr).astype(np.int32)

        values, ngrams, lengths = data.store.join(pieces())
        weight, bias = fit_one_vs_rest(
            values,
            Ragged(ngrams, offsets_of(lengths)),
            data.labels[data.labelled],
            shape=(self.features.spec.terms, data.classes),
            settings=self.settings,
            ranks=data.ranks,
        )
        self.network.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
        return True
