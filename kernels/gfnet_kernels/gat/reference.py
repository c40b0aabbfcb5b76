"""Graph attention in plain PyTorch: the oracle for the tuned kernels."""

import torch
from torch import Tensor
from torch.nn import functional

from gfnet_kernels.gat.problem import Problem, draw


def attention_weights(problem: Problem) -> Tensor:
    """[E, H]: the softmax of the scores over each target's incoming edges."""
    sources, targets = problem.graph.sources.long(), problem.graph.targets.long()
    scores = functional.leaky_relu(problem.source_scores[sources] + problem.target_scores[targets], problem.slope)
    if problem.bias is not None:
        scores = scores + problem.bias[:, None]
    zeros = torch.zeros_like(problem.target_scores)
    peak = zeros.scatter_reduce(0, targets[:, None].expand_as(scores), scores.detach(), "amax", include_self=False)
    powers = (scores - peak[targets]).exp()
    return powers / zeros.index_add(0, targets, powers)[targets]


def attend(problem: Problem) -> Tensor:
    graph, values = problem.graph, problem.values
    weights = attention_weights(problem)
    if problem.dropout:
        edges, heads = (torch.arange(size, device=graph.device) for size in weights.shape)
        weights = weights * (draw(problem.seed, edges[:, None], heads) >= problem.threshold) * problem.keep_scale
    messages = weights[..., None] * values[graph.sources.long()]
    return messages.new_zeros(graph.num_targets, *values.shape[1:]).index_add(0, graph.targets.long(), messages)
