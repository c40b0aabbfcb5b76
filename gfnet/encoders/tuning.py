"""Prepares encoders to be tuned."""

import re

from torch import nn

from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError


def freeze_lower_layers(encoders: EncoderStack, share: float) -> None:
    """Fixes the embeddings and the lowest layers, which then need no backward pass and no traffic."""
    for encoder in encoders.members:
        depths = layer_depths(encoder.model)
        layers = max(1, *depths.values())
        for parameter, depth in depths.items():
            parameter.requires_grad_(depth < layers - int(share * layers))


def recompute_activations(encoders: EncoderStack) -> None:
    """Makes each layer drop its activations and compute them again for the backward pass, which saves memory."""
    for encoder in encoders.members:
        if not encoder.model.supports_gradient_checkpointing:
            raise GfnetError(f"tuning.recompute does not work with a {encoder.model.config.model_type} encoder")
        # The second name is that of transformers 5.17.
        enable = getattr(encoder.model, "activation_checkpointing_enable", encoder.model.gradient_checkpointing_enable)
        enable({"use_reentrant": False})
        encoder.model.disable_input_require_grads()  # or the backward pass would run through the frozen layers
        encoder.recomputes = True


def layer_depths(model: nn.Module) -> dict[nn.Parameter, int]:
    """How many layers lie above each parameter. One outside the layers goes by those listed before it."""
    layer = -1
    layers = {}
    for name, parameter in model.named_parameters():
        if number := re.search(r"\.(\d+)\.", name):
            layer = int(number[1])
        layers[parameter] = layer
    top = max(layers.values())
    return {parameter: top - layer for parameter, layer in layers.items()}
