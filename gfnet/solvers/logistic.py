"""Logistic regression by L-BFGS, on rows that are spread over the ranks."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gfnet.data.task import Task
from gfnet.distributed import Ranks

Chunks = Sequence[tuple[Tensor, Tensor]]  # of inputs [rows, width] and their targets


def fit_logistic(chunks: Chunks, task: Task, rows: int, classes: int, c: float, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """Minimises the summed cross-entropy plus |W|² / 2c. Gives the weight [classes, width] and the bias [classes].

    The main rank runs the solver, and each rank adds up its own chunks. The sum is in fp64, so that
    it does not depend on how the chunks are shared out.

    Args:
        chunks: this rank's, of which there is at least one.
        task: gives the loss.
        rows: over all ranks.
        classes: how many there are.
        c: the inverse of the penalty.
        ranks: all of them call this together.
    """
    width = chunks[0][0].size(1)
    sizes = [1, classes * width, classes]
    message = torch.zeros(sum(sizes), device=ranks.device)  # what the main rank sends for each evaluation
    is_done, weight, bias = message.split(sizes)
    weight = weight.view(classes, width)
    sum_dtype = torch.float64 if ranks.device.type in ("cpu", "cuda") else torch.float32  # Apple's GPUs have no fp64
    ranks.barrier()

    def evaluate() -> Tensor:
        """The objective at the main rank's point. It leaves the gradient in the weight and the bias."""
        ranks.broadcast(message)
        sums = torch.zeros_like(message, dtype=sum_dtype)
        for inputs, targets in () if is_done else chunks:
            logits = functional.linear(inputs, weight, bias).requires_grad_()
            loss = task.loss(logits, targets)
            [errors] = torch.autograd.grad(loss, logits)
            sums += torch.cat([loss.detach()[None], (errors.T @ inputs).flatten(), errors.sum(0)])
        means = (ranks.all_reduce(sums) / rows).float()
        mean_loss, weight_gradient, bias_gradient = means.split(sizes)
        weight.grad = weight_gradient.view_as(weight) + weight / (c * rows)
        bias.grad = bias_gradient
        return mean_loss[0] + weight.square().sum() / (2 * c * rows)

    if ranks.rank == 0:
        solver = torch.optim.LBFGS([weight, bias], max_iter=300, history_size=10, line_search_fn="strong_wolfe")
        solver.step(evaluate)
        is_done += 1
    evaluate()
    while not is_done:
        evaluate()
    return weight, bias
