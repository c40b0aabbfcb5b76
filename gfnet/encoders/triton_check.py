"""Checks our Triton layers against transformers' on the GPU at hand, before an encoder relies on them."""

from functools import cache

import numpy as np
import torch
from transformers import BertConfig, BertModel

from gfnet.data.ragged import Ragged
from gfnet.encoders.batches import PackedRow
from gfnet.encoders.triton_bert import TritonBert, fill_rows
from gfnet.errors import first_line
from gfnet.hardware.memory import is_out_of_memory
from gfnet.hardware.transfer import to_device
from gfnet.progress import log
from gfnet_kernels.launching import check_both_paths
from gfnet_kernels.parity import TOLERANCE, error

SEQUENCES = 2
LENGTH = 45  # the second sequence lies across two of the kernels' blocks


@cache
def layers_work(device: torch.device, dtype: torch.dtype, width: int, heads: int, inner: int, epsilon: float) -> bool:
    """Whether a random layer of those sizes gives transformers' outputs and gradients. If not, the log says why."""
    config = BertConfig(
        vocab_size=1,
        num_hidden_layers=1,
        hidden_size=width,
        num_attention_heads=heads,
        intermediate_size=inner,
        layer_norm_eps=epsilon,
    )
    try:
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.autocast("cuda", enabled=False):
            torch.default_generator.manual_seed(0)
            share = check_both_paths(lambda: _largest_error(config, device, dtype) / (2 * TOLERANCE[dtype]))
        if share <= 1:
            return True
        fault = f"ours disagree with them, by {share:.3g} times the tolerance"
    except Exception as failure:  # Triton, its compilers and the driver share no base class
        if is_out_of_memory(failure):
            raise
        fault = f"Triton cannot run ours here: {first_line(failure)}"
    log.warning("using transformers' layers, which are slower, because %s", fault)
    return False


def _largest_error(config: BertConfig, device: torch.device, dtype: torch.dtype) -> float:
    """Over the layer's output, its input's gradient and its weights' gradient."""
    model = BertModel(config, add_pooling_layer=False).to(device).eval()
    bert = TritonBert(model, dtype, frozen=0)
    embedded, upstream = torch.randn(2, SEQUENCES * LENGTH, config.hidden_size).to(device)
    row = to_device(PackedRow.of(Ragged.of(np.zeros((SEQUENCES, LENGTH), np.int32))), device)
    with torch.no_grad():
        states, saved = bert.forward(bert.new_inputs(len(embedded), dropout=False).fill(embedded, row.spans))
        d_embedded = bert.backward(fill_rows(torch.empty_like(states), upstream), saved)

    with torch.enable_grad():
        leaf = embedded.clone().requires_grad_()
        expected = model.encoder(leaf.view(SEQUENCES, LENGTH, -1)).last_hidden_state.flatten(0, 1)
        d_leaf, *d_weights = torch.autograd.grad(expected, [leaf, *bert.tuned], upstream)
    return max(
        error(states[: len(embedded)], expected),
        error(d_embedded[: len(embedded)], d_leaf),
        error(bert.flat_gradients[None], torch.cat([gradient.flatten() for gradient in d_weights])[None]),
    )
