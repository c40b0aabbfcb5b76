"""A card without bf16: fp16 with loss scaling, and one attention call a layer."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional

from gfnet import TextClassifier
from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.encoders.stack import EncoderStack
from gfnet.training import loop
from gfnet.training.engine import Engine
from tests.encoding import vectors_of
from tests.gpu.driver import on_gpu
from tests.helpers import change_by_tuning, logged_steps
from tests.test_released import EXPECTED, FORMAT_1

TEXTS = ["goal " * words for words in range(1, 25)]
# Nothing is left to chance, and Adam's epsilon is large enough for the gradient's size to show in the weights.
NO_CHANCE = ["views=encoder", "refit=false", "tuning.epsilon=1e-2", "tuning.encoder_learning_rate=1e-2"]


def test_a_t4_attends_once_a_layer_and_in_fp16(tiny_encoder):
    attend = functional.scaled_dot_product_attention
    with on_gpu("T4"), mock.patch.object(functional, "scaled_dot_product_attention", wraps=attend) as calls:
        encoder = HuggingFaceEncoder(tiny_encoder("bert"), 512, "auto").to("cuda").train()
        vectors_of(encoder, TEXTS).sum().backward()
    assert [call.args[0].dtype for call in calls.call_args_list] == [torch.float16] * 2


def test_an_architecture_that_may_outgrow_fp16_stays_in_fp32(tiny_encoder):
    with on_gpu("T4"):
        assert HuggingFaceEncoder(tiny_encoder("t5"), 512, "auto").to("cuda").arithmetic == "fp32"


def test_vectors_that_overflow_fp16_are_computed_in_fp32(tiny_encoder):
    encoder = HuggingFaceEncoder(tiny_encoder("bert"), 512, "auto").requires_grad_(False)
    encoder.model.encoder.layer[0].intermediate.dense.weight *= 1e5
    with on_gpu("T4"):
        expected = EncoderStack([encoder]).encode(TEXTS).vectors
        encoder.to("cuda")
        assert not vectors_of(encoder, TEXTS).isfinite().all()
        torch.testing.assert_close(EncoderStack([encoder]).encode(TEXTS).vectors, expected, atol=0.05, rtol=0)


def test_a_step_that_overflows_is_repeated_and_the_run_ends_where_fp32_does(
    gfnet, train_command, tiny_encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr(loop, "FIRST_LOSS_SCALE", 2.0**34)
    monkeypatch.setattr(loop, "STEPS_TO_DOUBLE_THE_SCALE", 2)
    changes = {}
    for precision in ("auto", "fp32"):
        settings = [*NO_CHANCE, f"precision={precision}"]
        with on_gpu("T4"):
            gfnet(*train_command("--preset", "full", out=precision, encoders=tiny_encoder("bert"), settings=settings))
        changes[precision] = change_by_tuning(tmp_path / precision, tiny_encoder("bert"))

    scales = [step["loss_scale"] for step in logged_steps(tmp_path / "auto")]
    assert len(scales) == 16
    assert scales[0] == 2**34  # the heads start at zero, so the first step gives the encoders no gradient
    assert 2**10 < min(scales[1:]) <= max(scales[1:]) < 2**34
    assert "loss_scale" not in logged_steps(tmp_path / "fp32")[0]
    assert (changes["auto"] - changes["fp32"]).norm() < 0.02 * changes["fp32"].norm()


def test_a_gradient_that_no_scale_mends_ends_the_run(gfnet, train_command):
    def backward_to_infinity(engine, loss):
        (loss * torch.inf).backward()

    with on_gpu("T4"), mock.patch.object(Engine, "backward", backward_to_infinity):
        message = gfnet(*train_command("--preset", "full", settings=NO_CHANCE), fails=True)
    assert "the gradient is not finite at step 1 of fold-1-tuning" in message
    assert "precision=fp32" in message


@pytest.mark.parametrize("card", ["H100", "T4"])
def test_a_released_checkpoint_from_a_cpu_resumes_on_a_gpu(gfnet, tmp_path, monkeypatch, card):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    with on_gpu(card):
        gfnet("train", *EXPECTED["checkpoint"]["arguments"], "--out", "checkpoint", "--resume")
    assert [step["step"] for step in logged_steps("checkpoint")] == list(range(1, 17))
    vector = TextClassifier.load("checkpoint").transform(EXPECTED["texts"][2:3])[0]
    np.testing.assert_allclose(vector, EXPECTED["checkpoint"]["vector"], atol=0.01)
