"""The bidirectional SwiGLU-GRU on packed sequences, beside torch's GRU, which has a gate fewer, and a compiled loop."""

from argparse import ArgumentParser, Namespace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.kernels.measure import DEVICE, ON_GPU, OURS, Case, Contender, Floor, Makers
from benchmarks.kernels.running import Setup, run_benchmarks
from gfnet_kernels import SwiGLUGRU
from gfnet_kernels.swiglu_gru.reference import gate

ROW_TRANSFERS = 7  # x is read in both passes and its gradient written; the states and their gradient are twice as wide


def _step(a: Tensor, h: Tensor, running: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.where(running, gate(a, torch.baddbmm(bias, h, weight), h, "swiglu"), h)


def compiled_loop(padded: Tensor, lengths: Tensor) -> Contender:
    """Both directions share each compiled step on a padded batch. On a GPU the whole loop is one CUDA graph."""
    steps, count, width = padded.shape
    step = torch.compile(_step, dynamic=False)
    running = (torch.arange(steps)[:, None] < lengths)[..., None].to(DEVICE)
    running = torch.stack([running, running.flip(0)], dim=1)

    def loop(x: Tensor, weight_ih: Tensor, weight_hh: Tensor, bias_ih: Tensor, bias_hh: Tensor) -> Tensor:
        products = torch.baddbmm(bias_ih, torch.stack([x, x.flip(0)]).flatten(1, 2), weight_ih)
        states = [x.new_zeros(2, count, width)]
        for a, mask in zip(products.split(count, dim=1), running, strict=True):
            states.append(step(a, states[-1], mask, weight_hh, bias_hh))
        return torch.stack(states[1:])

    weights = [torch.randn(2, rows, 4 * width).to(padded) / width for rows in (width, width, 1, 1)]
    leaves = tuple(tensor.clone().requires_grad_() for tensor in (padded, *weights))
    run = torch.cuda.make_graphed_callables(loop, leaves) if ON_GPU else loop
    return Contender(partial(run, *leaves), leaves)


def scan_case(count: int, longest: int, width: int, setup: Setup) -> tuple[str, Floor, Makers]:
    """The lengths fall evenly from `longest` to a quarter of it."""
    lengths = torch.linspace(longest, max(1, longest // 4), count).round().long()
    padded = torch.randn(longest, count, width, device=DEVICE, dtype=setup.dtype)
    data, batch_sizes, *_ = pack_padded_sequence(padded, lengths)

    def packed(kind: type, x: Tensor, **options: str | None) -> Contender:
        layer = kind(width, width, bidirectional=True, device=DEVICE, dtype=x.dtype, **options)
        sequences = PackedSequence(x.requires_grad_(), batch_sizes)
        return Contender(lambda: layer(sequences)[0].data, [x, *layer.parameters()])

    # torch hands fp16 to cuDNN, but not always bf16.
    for_torch = data.half() if ON_GPU and setup.dtype == torch.bfloat16 else data
    makers = {
        OURS: partial(packed, SwiGLUGRU, data, implementation=setup.implementation),
        "torch.nn.GRU": partial(packed, nn.GRU, for_torch),
        "compiled loop": partial(compiled_loop, padded, lengths),
    }
    forward_flop = 2 * 2 * len(data) * 8 * width**2
    floor = Floor(ROW_TRANSFERS * data.nbytes, 3 * forward_flop)
    return f"{count} sequences of up to {longest}, width {width}", floor, makers


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 96, 128])


def cases(arguments: Namespace, setup: Setup) -> list[Case]:
    if setup.rehearse:
        return [Case("all", partial(scan_case, 3, 2, 16, setup))]
    found = []
    for width in arguments.widths:
        for count, longest in [(256, 16), (32, 128)]:
            found.append(Case("all", partial(scan_case, count, longest, width, setup)))
    return found


if __name__ == "__main__":
    run_benchmarks(__doc__, "scan")
