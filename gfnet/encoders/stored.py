"""A model folder's BERT or RoBERTa on a CPU, without the seconds that importing transformers' models takes."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor

from gfnet.data.ragged import Ragged
from gfnet.encoders.encoder import Encoder
from gfnet.encoders.fused import FusedBert, can_fuse, first_position
from gfnet.encoders.windows import Windower
from gfnet.errors import GfnetError

WEIGHTS = "model.safetensors"


def can_open(folder: Path) -> bool:
    return (folder / "tokenizer.json").exists() and can_fuse(json.loads((folder / "config.json").read_bytes()))


class StoredEncoder(Encoder):
    device = torch.device("cpu")
    arithmetic = "int16"

    def __init__(self, folder: Path, window: int) -> None:
        super().__init__()
        self.files = {
            path.name: path.read_bytes() for path in folder.iterdir() if path.name != WEIGHTS and path.is_file()
        }
        self.settings = json.loads(self.files["config.json"])
        self.tensors = load_file(folder / WEIGHTS, backend="pread")  # mapped, they would change along with the file
        self.width, self.fused = self.settings["hidden_size"], FusedBert(self.settings, self.tensors)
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

    def reader(self) -> Callable[[Ragged], Tensor]:
        return self.fused
