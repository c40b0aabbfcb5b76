"""An encoder's training step with all layers tuned, packed, beside transformers with SDPA and padding."""

import random
from collections.abc import Callable

import torch
from torch import Tensor, nn
from transformers import AutoModel

from benchmarks.timing import load_texts, parser_for, print_header, race
from gfnet.config import TuningSchedule
from gfnet.encoders.stock import StockEncoder
from gfnet.hardware import default_device


def stepper(module: nn.Module, vectors: Callable[[], Tensor]) -> Callable[[], None]:
    optimizer = torch.optim.AdamW(module.train().parameters(), lr=1e-6, fused=True)

    def step() -> None:
        vectors().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def contenders(source: str, texts: list[str]) -> dict[str, Callable[[], None]]:
    device = default_device()
    encoder = StockEncoder(source, 512, "auto").to(device)
    stock = AutoModel.from_pretrained(source, attn_implementation="sdpa").to(device)
    windows = encoder.windows(texts)
    batch = encoder.tokenizer(texts, padding=True, truncation=True, return_tensors="pt").to(device)
    mask = batch.attention_mask[..., None]

    def padded() -> Tensor:
        with encoder.autocast():
            return (stock(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

    return {"gfnet": stepper(encoder, lambda: encoder(windows)), "transformers": stepper(stock, padded)}


def main() -> None:
    parser = parser_for(__doc__, "mr")
    parser.add_argument("--encoder", default="bert-base-uncased")
    arguments = parser.parse_args()
    print_header("transformers")
    for name in arguments.corpora:
        texts = random.Random(0).sample(load_texts(arguments.data, name, "train"), TuningSchedule().batch_size)
        race(f"{name}, {len(texts)} texts", contenders(arguments.encoder, texts), arguments.rounds)


if __name__ == "__main__":
    main()
