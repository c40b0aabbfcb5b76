"""Graph attention in plain PyTorch: the oracle for the tuned kernels."""

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.gat.problem import Problem, draw
from gfnet_kernels.graph import Graph


def exponentials(problem: Problem, graph: Graph) -> tuple[Tensor, Tensor, Tensor]:
    """In fp32 at least: exp(score − peak) of each edge, and each target's peak and total."""
    sources = graph.sources.long()
    targets = graph.targets.long()
    exact = torch.promote_types(problem.values.dtype, torch.float32)
    raw = problem.source_scores.to(exact)[sources] + problem.target_scores.to(exact)[targets]
    if problem.edge_scores is not None:
        raw = raw + problem.edge_scores.to(exact)
    scores = functional.leaky_relu(raw, problem.slope)
    if problem.bias is not None:
        scores = scores + problem.bias.to(exact)[:, None]
    zeros = scores.new_zeros(problem.target_scores.shape)
    peak = zeros.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    powers = (scores - peak[targets]).exp()
    return powers, peak, zeros.index_add(0, targets, powers)


def attention_weights(problem: Problem, graph: Graph) -> Tensor:
    """[E, H]: the softmax of the scores over each target's incoming edges, after dropout."""
    powers, _, total = exponentials(problem, graph)
    weights = powers / total[graph.targets.long()]
    if problem.seed is None:
        return weights
    edges = torch.arange(weights.size(0), device=graph.device)
    heads = torch.arange(weights.size(1), device=graph.device)
    kept = draw(problem.seed, edges[:, None], heads) >= problem.threshold
    return weights * kept * problem.keep_scale


def attend(problem: Problem, graph: Graph) -> Tensor:
    """[targets, H, D]: each target's sum of its sources' values, weighted by attention."""
    values = problem.values
    messages = attention_weights(problem, graph)[..., None] * values[graph.sources.long()]
    sums = messages.new_zeros(graph.num_targets, *values.shape[1:]).index_add(0, graph.targets.long(), messages)
    return sums.to(values.dtype)
