"""gfnet fetches and runs no code that the user did not ask for, whatever an encoder's files say."""

import json
import pickle
import shutil
from pathlib import Path
from unittest import mock

import pytest
from transformers import AutoConfig, AutoModel
from transformers.integrations import hub_kernels

from gfnet.encoders.huggingface import HuggingFaceEncoder
from gfnet.errors import GfnetError
from tests.conftest import make_tokenizer
from tests.encoding import vectors_of
from tests.gpu.driver import on_gpu

REPOSITORY = "kernels-community/flash-attn2"


@pytest.fixture(autouse=True)
def no_kernel_is_asked_for():
    """These are transformers' two ways to the `kernels` package, which downloads and imports code."""
    with (
        mock.patch.object(hub_kernels, "get_kernel_hub") as get_kernel,
        mock.patch.object(hub_kernels, "_kernels_kernelize") as kernelize,
    ):
        yield
    assert get_kernel.call_args_list == kernelize.call_args_list == []


@pytest.fixture
def altered(tiny_encoder, tmp_path):
    """Gives a copy of an encoder with some keys added to one of its files."""

    def folder(architecture, changes, file="config.json"):
        path = shutil.copytree(tiny_encoder(architecture), tmp_path / "encoder") / file
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path.parent

    return folder


def tune_a_little(folder):
    with on_gpu():
        encoder = HuggingFaceEncoder(str(folder), 32, "auto").to("cuda").train()
        vectors_of(encoder, ["goal", "garlic soup"]).sum().backward()
        encoder.eval()


@pytest.mark.parametrize("architecture", ["bert", "gpt2"])
@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "_attn_implementation_internal"])
def test_an_attention_kernel_that_the_encoder_names_is_not_fetched(altered, architecture, key):
    tune_a_little(altered(architecture, {key: REPOSITORY, "use_kernels": True}))


def test_an_architecture_that_fetches_a_kernel_by_itself_does_without(tmp_path):
    tokenizer = make_tokenizer("gpt2")
    config = AutoConfig.for_model("rwkv", vocab_size=len(tokenizer), hidden_size=16, num_hidden_layers=2)
    AutoModel.from_config(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    rwkv = "transformers.models.rwkv.modeling_rwkv"
    with (
        mock.patch(f"{rwkv}.is_ninja_available", return_value=True),
        mock.patch(f"{rwkv}.is_torch_cuda_available", return_value=True) as asked,
    ):
        HuggingFaceEncoder(str(tmp_path), 32, "auto")
    assert asked.called


def test_a_quantised_encoder_is_refused(altered):
    with pytest.raises(GfnetError, match="is quantised"):
        HuggingFaceEncoder(str(altered("bert", {"quantization_config": {"quant_method": "eetq"}})), 32, "auto")


def test_python_in_the_encoders_folder_is_not_run(altered, tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    folder = altered("bert", {"model_type": "own", "auto_map": classes})
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(GfnetError, match="cannot load the encoder"):
        HuggingFaceEncoder(str(folder), 32, "auto")
    assert not (tmp_path / "ran").exists()


def test_a_pickle_in_place_of_the_weights_is_not_run(altered, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = altered("bert", {})
    (folder / "model.safetensors").unlink()
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(Touch(), protocol=2))
    with pytest.raises(GfnetError, match="cannot load the encoder"):
        HuggingFaceEncoder(str(folder), 32, "auto")
    assert not (tmp_path / "ran").exists()
