"""Running out of memory gives one line, with the setting to lower."""

from unittest import mock

import pytest
import torch

ERRORS = [
    torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB."),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.04 GB)"),
]
TUNED = ["preset=full", "views=encoder"]


@pytest.mark.parametrize(
    ("function", "settings", "advice"),
    [
        ("training.engine.Engine.backward", TUNED, "lower tuning.batch_tokens from 2,048, or set tuning.recompute"),
        ("training.engine.Engine.step", [*TUNED, "tuning.batch_tokens=99"], "lower tuning.batch_tokens from 99"),
        ("training.engine.Engine.backward", ["views=word"], "lower word.batch_size from 64"),
        ("training.engine.Engine.backward", ["views=corpus"], "lower training.batch_size from 256"),
        ("encoders.encoder.Encoder.sentence_sums", [], "set tuning.batch_tokens, which also bounds this pass, below"),
        ("encoders.stack.EncoderStack.to", [], "choose smaller encoders"),
        ("views.vote._fit_sharpness", ["views=corpus"], "corpus.voters"),
    ],
)
def test_training_names_the_setting(gfnet, train_file, encoders, tmp_path, function, settings, advice):
    settings = ["device=cpu", "cache=false", "training.epochs=1", *settings]
    with mock.patch(f"gfnet.{function}", side_effect=ERRORS[0]):
        message = gfnet("train", train_file, "--out", tmp_path, "--encoders", encoders, "--set", *settings, fails=True)
    assert message.startswith("gfnet: out of memory while ")
    assert advice in message


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize(
    "function",
    [
        "encoders.stack.EncoderStack.to",
        "encoders.pretrained.AutoModel.from_pretrained",
        "views.base.ViewType.assemble",
        "views.word.WordNetwork.load_state_dict",
        "views.word.WordNetwork.forward",
        "encoders.encoder.Encoder.sentence_sums",
    ],
)
def test_a_model_that_does_not_fit_is_not_called_damaged(gfnet, trained, train_file, function, error):
    with mock.patch(f"gfnet.{function}", side_effect=error):
        for arguments in (["predict", trained, train_file], ["explain", trained, "garlic soup"]):
            message = gfnet(*arguments, fails=True)
            assert message.startswith("gfnet: out of memory while ")
            assert "such as cpu" in message
