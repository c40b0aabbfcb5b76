"""The bidirectional SwiGLU-GRU on packed sequences, beside torch's GRU, which has a gate fewer, and a compiled loop."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.kernels.measure import DEVICE, Contender, floor_ms, race
from benchmarks.kernels.report import DTYPES, OURS, Case, parser_for, report
from gfnet_kernels import SwiGLUGRU
from gfnet_kernels.swiglu_gru.reference import gate

ROW_TRANSFERS = 7  # x is read in both passes and its gradient written; the states and their gradient are twice as wide


def _step(a: Tensor, h: Tensor, running: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return torch.where(running, gate(a, torch.baddbmm(bias, h, weight), h, "swiglu"), h)


def compiled_loop(padded: Tensor, lengths: Tensor) -> Contender:
    """Both directions share each compiled step on a padded batch. On a GPU the whole loop is one CUDA graph."""
    (steps, count, width), step = padded.shape, torch.compile(_step, dynamic=False)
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
    run = torch.cuda.make_graphed_callables(loop, leaves) if DEVICE.type == "cuda" else loop
    return Contender(partial(run, *leaves), leaves)


def contenders(
    lengths: Tensor, width: int, dtype: torch.dtype, **options: str | None
) -> dict[str, Callable[[], Contender]]:
    padded = torch.randn(int(lengths[0]), len(lengths), width, device=DEVICE, dtype=dtype)
    data, batch_sizes, *_ = pack_padded_sequence(padded, lengths)

    def packed(kind: type, x: Tensor, **own: str | None) -> Contender:
        layer = kind(width, width, bidirectional=True, device=DEVICE, dtype=x.dtype, **own)
        return Contender(
            lambda: layer(PackedSequence(x, batch_sizes))[0].data, [x.requires_grad_(), *layer.parameters()]
        )

    # torch hands fp16 to cuDNN, but not always bf16.
    for_torch = data.half() if DEVICE.type == "cuda" and dtype == torch.bfloat16 else data
    return {
        OURS: partial(packed, SwiGLUGRU, data, **options),
        "torch.nn.GRU": partial(packed, nn.GRU, for_torch),
        "compiled loop": partial(compiled_loop, padded, lengths),
    }


def spread(count: int, longest: int) -> Tensor:
    """Lengths that fall evenly from `longest` to a quarter of it."""
    return torch.linspace(longest, max(1, longest // 4), count).round().long()


def cases(arguments: Namespace) -> Iterator[Case]:
    dtype, options = DTYPES[arguments.dtype], {"implementation": "triton" if arguments.rehearse else None}
    for width in arguments.widths:
        for count, longest in [(3, 2)] if arguments.rehearse else [(256, 16), (32, 128)]:
            lengths = spread(count, longest)
            rows = int(lengths.sum())
            floor = floor_ms(dtype, ROW_TRANSFERS * rows * width * dtype.itemsize, 2 * 3 * 2 * rows * 8 * width**2)
            results = race(contenders(lengths, width, dtype, **options))
            yield Case("all", f"{count} sequences of up to {longest}, width {width}", floor, results)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[64, 96, 128])
    arguments = parser.parse_args()
    if arguments.rehearse:
        arguments.widths = [16]
    report("scan", arguments, cases(arguments))


if __name__ == "__main__":
    main()
