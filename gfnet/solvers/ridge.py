"""Ridge regression with a Gaussian kernel, in blocks, so that its cost grows in step with the rows."""

from typing import NamedTuple

import torch
from torch import Tensor

from gfnet.distributed import Ranks

BLOCK_ROWS = 8192  # a block's kernel matrix then takes 256 MB
QUERIES_AT_ONCE = 1024


def gaussian_kernel(queries: Tensor, keys: Tensor, sharpness: float) -> Tensor:
    """[queries, keys]: exp(−sharpness · distance² / 2), for vectors of length 1."""
    return (queries @ keys.T).sub_(1).mul_(sharpness).exp_()


class Ridge(NamedTuple):
    """A fitted regression. A query's estimate is `base`, plus each key's `coefficients` times their kernel."""

    keys: Tensor  # [rows, width]
    coefficients: Tensor  # [rows, outputs]
    base: Tensor  # [outputs]
    sharpness: float

    def estimate(self, queries: Tensor) -> Tensor:
        """[queries, outputs], for a few queries."""
        return gaussian_kernel(queries, self.keys, self.sharpness) @ self.coefficients + self.base

    def estimate_many(self, queries: Tensor) -> Tensor:
        """The same for any number of queries, in bounded memory."""
        return torch.cat([self.estimate(some) for some in queries.split(QUERIES_AT_ONCE)])


def fit_ridge(keys: Tensor, targets: Tensor, sharpness: float, penalty: float, ranks: Ranks) -> Ridge:
    """Solves exactly up to `BLOCK_ROWS` rows. More are dealt out to blocks in turn, whose solutions are averaged.

    Args:
        keys: [rows, width], of length 1. Rows that are sorted by class give every block its share of each.
        targets: [rows, outputs].
        sharpness: of the kernel.
        penalty: on the solution's squared norm, beside the summed squared error.
        ranks: they share the blocks. All call this together with the same arguments, and get the same result.
    """
    base = targets.mean(0)
    blocks = -(-len(keys) // BLOCK_ROWS)
    coefficients = torch.zeros_like(targets)
    for block in range(ranks.rank, blocks, ranks.size):
        rows = slice(block, None, blocks)
        kernel = gaussian_kernel(keys[rows], keys[rows], sharpness)
        kernel.diagonal().add_(penalty / blocks)
        factor = torch.linalg.cholesky(kernel)
        del kernel
        # `cholesky_solve` would copy the factor, and take eight times as long.
        halfway = torch.linalg.solve_triangular(factor, targets[rows] - base, upper=False)
        coefficients[rows] = torch.linalg.solve_triangular(factor.T, halfway, upper=True) / blocks
    ranks.barrier()
    return Ridge(keys, ranks.all_reduce(coefficients), base, sharpness)
