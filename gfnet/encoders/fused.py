"""Runs a frozen BERT or RoBERTa on the CPU from its tensors alone, in the fused int16 layers."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gfnet.data.ragged import Ragged, positions_in_rows
from gfnet_kernels.transformer.attention import Sequences
from gfnet_kernels.transformer.layer import FrozenLayer, fits

NARROWEST = 128  # below this, torch is as quick, and has nothing to compile
AFTER_PADDING = ("roberta", "xlm-roberta")  # these number positions from past the padding id
LINEARS = (*(f"attention.self.{name}" for name in ("query", "key", "value")), "attention.output.dense")
LINEARS += ("intermediate.dense", "output.dense")
NORMS = ("attention.output.LayerNorm", "output.LayerNorm")


def first_position(settings: Mapping[str, Any]) -> int:
    """The number of a sequence's first position, for an architecture given as in `config.json`."""
    return settings["pad_token_id"] + 1 if settings["model_type"] in AFTER_PADDING else 0


def is_bert(settings: Mapping[str, Any]) -> bool:
    """Whether the architecture has BERT's layers, under BERT's names."""
    return (
        settings["model_type"] in ("bert", *AFTER_PADDING)
        and settings["hidden_act"] == "gelu"
        and not settings.get("is_decoder")
    )


def can_fuse(settings: Mapping[str, Any]) -> bool:
    """Whether `Int16Bert` can run the architecture, and gains by it."""
    return (
        is_bert(settings)
        and settings["hidden_size"] >= NARROWEST
        and fits(settings["hidden_size"], settings["intermediate_size"], settings["num_attention_heads"])
    )


class Int16Bert:
    """Takes token sequences to their fp32 states [tokens, width].

    Args:
        settings: the architecture, as in `config.json`.
        tensors: the weights, under transformers' names. Those of the layers are quantised once, here.
    """

    def __init__(self, settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        def affine(name: str) -> tuple[Tensor, Tensor]:
            return tensors[f"{name}.weight"], tensors[f"{name}.bias"]

        self.heads = settings["num_attention_heads"]
        self.epsilon = settings["layer_norm_eps"]
        self.words = tensors["embeddings.word_embeddings.weight"]
        self.norm = affine("embeddings.LayerNorm")
        positions = tensors["embeddings.position_embeddings.weight"][first_position(settings) :]
        self.positions = positions + tensors["embeddings.token_type_embeddings.weight"][0]
        self.layers = [
            FrozenLayer(
                [affine(f"encoder.layer.{number}.{name}") for name in LINEARS],
                [affine(f"encoder.layer.{number}.{name}") for name in NORMS],
                self.epsilon,
            )
            for number in range(settings["num_hidden_layers"])
        ]

    def __call__(self, tokens: Ragged) -> Tensor:
        states = self.words.index_select(0, torch.from_numpy(tokens.values))
        states += self.positions.index_select(0, torch.from_numpy(positions_in_rows(tokens.lengths)))
        states = functional.layer_norm(states, states.shape[1:], *self.norm, self.epsilon)
        sequences = Sequences(tokens.offsets, self.heads, states.size(1) // self.heads)
        for layer in self.layers:
            layer(states, sequences)
        return states
