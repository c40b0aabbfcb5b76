"""Edges between similar documents: a document attends to the labelled ones, which send their labels."""

import torch
from torch import Tensor

from gfnet.features.normalise import mean_of
from gfnet.features.summaries import SummaryFeatures, VoteSpec
from gfnet.views.base import Network, Output, View, ViewType
from gfnet.views.training_set import TrainingSet
from gfnet_kernels.dispatch import Implementation

FLOOR = 0.02  # of the vote goes to all classes alike, so that none is ruled out
USUAL_SHARPNESS = 10.0  # over all encoders; the fit starts here, and with few documents stays near
PAIRS_TO_FIT = 2**23
COPY = 0.9999  # a document this similar would give its label away, as a document does to itself
BARRED = -1e4  # the score of such an edge


class VoteNetwork(Network):
    """An edge's score is each encoder's cosine times its sharpness. The attention is a softmax over all voters."""

    has_vector = False
    keys: Tensor  # [voters, width] their summaries
    labels: Tensor  # their targets
    sharpness: Tensor  # [encoders]

    def __init__(self, spec: VoteSpec, implementation: Implementation | None = None) -> None:
        super().__init__(spec, implementation)
        self.spec = spec
        encoders = len(spec.widths)
        self.register_buffer("keys", torch.empty(spec.voters, sum(spec.widths)))
        if spec.multilabel:
            self.register_buffer("labels", torch.empty(spec.voters, spec.classes, dtype=torch.int8))
        else:
            self.register_buffer("labels", torch.empty(spec.voters, dtype=torch.int64))
        self.register_buffer("sharpness", torch.full([encoders], USUAL_SHARPNESS / encoders))

    def forward(self, summaries: Tensor, vectors: Tensor) -> Output:
        widths = self.spec.widths
        scales = torch.cat([self.sharpness[number].expand(width) for number, width in enumerate(widths)])
        scores = (summaries * scales) @ self.keys.T
        return Output(self.tally(scores)[:, None], None)

    def tally(self, scores: Tensor) -> Tensor:
        """[documents, voters] to the log of each class's share of the vote, or with several labels its log-odds."""
        classes = self.spec.classes
        attention = scores.softmax(1)
        if self.spec.multilabel:
            shares = attention @ self.labels.to(attention)
            return ((1 - FLOOR) * shares + FLOOR / (1 + classes)).logit()
        shares = attention.new_zeros(attention.size(0), classes).index_add(1, self.labels, attention)
        return ((1 - FLOOR) * shares + FLOOR / classes).log()


VOTE = ViewType(VoteSpec, SummaryFeatures, VoteNetwork)


def fit_vote(data: TrainingSet, most_voters: int) -> View:
    """Stores up to `most_voters` labelled documents, and fits how sharply a document attends to them."""
    rows = data.some_labelled(most_voters)
    spec = VoteSpec(classes=data.classes, widths=data.widths, voters=len(rows), multilabel=data.task.multilabel)
    features = SummaryFeatures(spec, mean_of(data.documents.vectors[rows]))

    network = VoteNetwork(spec)
    network.keys = torch.from_numpy(features.summaries_of(data.documents, rows))
    network.labels = torch.from_numpy(data.labels[rows])
    network.to(data.ranks.device)
    _fit_sharpness(network, data)
    return View(VOTE, features, network.eval(), data.ranks.device)


def _fit_sharpness(network: VoteNetwork, data: TrainingSet) -> None:
    """Finds the sharpness under which each voter's label is likeliest, given the other voters' labels."""
    stride = -(-(network.spec.voters**2) // PAIRS_TO_FIT)
    targets = network.labels[::stride]
    cosines = torch.stack([part[::stride] @ part.T for part in network.keys.split(network.spec.widths, dim=1)])
    barred = BARRED * (cosines.mean(0) > COPY)

    log_change = torch.zeros_like(network.sharpness, requires_grad=True)
    solver = torch.optim.LBFGS([log_change], max_iter=10, tolerance_change=1e-4, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        solver.zero_grad()
        scores = torch.tensordot(network.sharpness * log_change.exp(), cosines, 1) + barred
        loss = data.task.loss(network.tally(scores), targets) + log_change.square().sum()
        loss = loss / len(targets)
        loss.backward()
        return loss.detach()

    solver.step(evaluate)
    network.sharpness *= log_change.detach().exp()
