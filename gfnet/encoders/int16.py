"""A model folder's BERT or RoBERTa on a CPU, without the seconds that importing transformers' models takes."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from gfnet.encoders.backends import choose_arithmetic
from gfnet.encoders.encoder import Encoder, Reader
from gfnet.encoders.fused import Int16Bert, first_position
from gfnet.encoders.windows import Windower
from gfnet.errors import GfnetError

WEIGHTS = "model.safetensors"


def can_open(folder: Path, device: torch.device, precision: str) -> bool:
    """Whether the encoder that gfnet saved in that folder would run in int16, and so needs no transformers."""
    if not (folder / "tokenizer.json").exists():
        return False
    settings = json.loads((folder / "config.json").read_bytes())
    return choose_arithmetic(settings, device, precision) == "int16"


class Int16Encoder(Encoder):
    """A frozen encoder from a folder that `can_open` accepts. It reads at most `window` tokens at a time."""

    device = torch.device("cpu")
    arithmetic = "int16"

    def __init__(self, folder: Path, window: int) -> None:
        super().__init__()
        self.files = {
            path.name: path.read_bytes() for path in folder.iterdir() if path.name != WEIGHTS and path.is_file()
        }
        self.settings = json.loads(self.files["config.json"])
        self.tensors = load_file(folder / WEIGHTS, backend="pread")  # mapped, they would change along with the file
        self.width = self.settings["hidden_size"]
        self.bert = Int16Bert(self.settings, self.tensors)
        reach = self.settings["max_position_embeddings"] - first_position(self.settings)
        reach = min(window, reach, json.loads(self.files["tokenizer_config.json"])["model_max_length"])
        try:
            tokenizer = Tokenizer.from_buffer(self.files["tokenizer.json"])
        except Exception as error:  # it raises nothing narrower
            raise GfnetError(f"cannot load the encoder {folder}: {error}") from error
        self.windows = Windower(tokenizer, reach)

    def weights(self) -> Iterable[Tensor]:
        return self.tensors.values()

    def save(self, folder: Path) -> None:
        folder.mkdir()
        save_file(self.tensors, folder / WEIGHTS, {"format": "pt"})
        for name, content in self.files.items():
            (folder / name).write_bytes(content)

    def reader(self, arithmetic: str) -> Reader:
        return self.bert
