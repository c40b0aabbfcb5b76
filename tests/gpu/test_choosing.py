"""Choosing the device and the kernels, and what happens when Triton's cannot be trusted."""

import json
from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.base import clone

from gfnet import TextClassifier
from gfnet.cli.main import main
from gfnet.distributed import Ranks
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.hardware import choose_device, kernels
from gfnet.hardware.kernels import choose_kernels
from gfnet_kernels import launching
from gfnet_kernels.gat import op
from gfnet_kernels.swiglu_gru import wiring
from tests.gpu.driver import on_gpu, operators
from tests.gpu.simdevice import simulate_mps

GPU = Ranks(torch.device("cuda", 0))
TEXTS = ["the goal of the coach. Not good soup today.", "", "orbit"]
ONCE = ["refit=false"]


@pytest.fixture(autouse=True)
def no_earlier_checks(tmp_path, monkeypatch):
    monkeypatch.setenv("GFNET_CACHE", str(tmp_path / "cache"))


def test_the_cpu_can_be_chosen_on_a_machine_with_a_gpu(gfnet, train_command, corpora, tmp_path):
    model, data = tmp_path / "model", corpora["one label"]
    with on_gpu() as sim:
        gfnet(*train_command("--device", "cpu", settings=ONCE))
        gfnet("predict", model, data, "--device", "cpu")
        gfnet("evaluate", model, data, "--device", "cpu")
        gfnet("explain", model, "orbit", "--device", "cpu")
        gfnet("inspect", data, "--set", "device=cpu")
        loaded = TextClassifier.load(model, device="cpu")
        loaded.predict(TEXTS)
        clone(loaded).set_params(views="lexical").fit(["goal", "soup", "coach", "oven"], [0, 1, 0, 1])
    assert not sim.events


def test_a_model_does_not_remember_its_machine(gfnet, train_command, tmp_path):
    with on_gpu(count=2):
        settings = ["views=encoder,word", "precision=fp16", *ONCE]
        gfnet(*train_command("--device", "cuda:1", "--kernels", "triton", settings=settings))
        assert TextClassifier.load(tmp_path / "model", torch.device("cuda:1")).model_.device.index == 1
    saved = json.loads((tmp_path / "model/gfnet.json").read_text())["config"]
    assert saved["precision"] == "auto"
    assert not {"device", "kernels", "timeout_minutes"} & saved.keys()
    assert len(TextClassifier.load(tmp_path / "model").predict(TEXTS)) == 3


def test_the_reference_kernels_can_be_chosen(gfnet, train_command, corpora, tmp_path):
    with on_gpu() as sim:
        gfnet(*train_command("--kernels", "reference", settings=ONCE))
        gfnet("explain", tmp_path / "model", TEXTS[0], "--kernels", "reference")
        plain = TextClassifier.load(tmp_path / "model", kernels="reference").predict_proba(TEXTS)
        assert operators(sim, "triton") == 0
        np.testing.assert_allclose(TextClassifier.load(tmp_path / "model").predict_proba(TEXTS), plain, atol=1e-5)
        assert operators(sim, "triton") > 0


@pytest.mark.parametrize("preset", ["fast", "full"])
def test_a_device_that_is_neither_cuda_nor_the_cpu(gfnet, train_command, tmp_path, preset):
    with simulate_mps() as sim:
        gfnet(*train_command("--preset", preset, "--device", "mps", settings=ONCE))
        model = TextClassifier.load(tmp_path / "model", device="mps")
        on_device = model.predict_proba(TEXTS)
        assert model.explain(TEXTS[0]).words
    assert operators(sim) > 1000
    assert not sim.faults
    np.testing.assert_allclose(TextClassifier.load(tmp_path / "model").predict_proba(TEXTS), on_device, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "gpu"], "there is no device 'gpu'"),
        (["--device", "cuda"], "cannot use cuda"),
        (["--device", "meta"], "cannot use meta"),
        (["--device", "xla"], "cannot use xla"),
        (["--kernels", "triton"], "kernels=triton needs a cuda device, not cpu"),
    ],
)
def test_what_this_machine_lacks_is_refused(gfnet, train_command, trained, train_file, options, message):
    assert message in gfnet(*train_command(*options), fails=True)
    refusal = gfnet("predict", trained, train_file, *options, fails=True)
    assert message in refusal
    assert "damaged" not in refusal


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    with on_gpu(count=2):
        with pytest.raises(GfnetError, match="cannot use cuda:2: this machine shows 2 GPUs"):
            choose_device("cuda:2")
        monkeypatch.setenv("LOCAL_RANK", "1")
        assert choose_device() == choose_device("cuda") == torch.device("cuda", 1)
        monkeypatch.setenv("LOCAL_RANK", "2")
        with pytest.raises(GfnetError, match="LOCAL_RANK is 2, but this machine shows 2 GPUs"):
            choose_device()
        monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
        with pytest.raises(GfnetError, match="every rank on one device"):
            choose_device("cuda:0")


def without_a_compiler():
    error = RuntimeError("Failed to find C compiler. Please specify via CC environment variable.")
    return mock.patch.object(launching, "launch", side_effect=error)


def with_a_wrong(module, name):
    """Its last result is a thousandth too large."""
    launcher = getattr(module, name)

    def wrong(*arguments):
        *others, last = launcher(*arguments)
        return [*others, last * 1.001]

    return mock.patch.object(module, name, wrong)


BREAKAGES = {
    "cannot run graph attention here: Failed to find C compiler": without_a_compiler,
    "graph attention disagrees": lambda: with_a_wrong(op, "_attend_backward"),
    "SwiGLU-GRU cell disagrees": lambda: with_a_wrong(wiring, "_cell"),
    "bidirectional SwiGLU-GRU disagrees": lambda: with_a_wrong(wiring, "_scan_backward"),
}


@pytest.mark.parametrize("cause", BREAKAGES)
def test_kernels_that_fail_their_check_give_way_to_the_reference(caplog, cause):
    with on_gpu(), BREAKAGES[cause]():
        assert choose_kernels("auto", GPU) == "reference"
        with pytest.raises(GfnetError, match=cause):
            choose_kernels("triton", GPU)
    assert cause in caplog.text
    with on_gpu():
        assert choose_kernels("auto", GPU) == "auto"  # the failure was not remembered


def test_a_run_without_a_compiler_says_so_before_it_encodes_and_then_trains(train_command, tmp_path, capsys):
    encode, said = EncoderStack.encode, []

    def noting_the_log(*arguments, **options):
        said.append(capsys.readouterr().err)
        return encode(*arguments, **options)

    with on_gpu(), without_a_compiler(), mock.patch.object(EncoderStack, "encode", noting_the_log):
        assert main([*train_command(settings=ONCE), "-q"]) == 0
        assert len(TextClassifier.load(tmp_path / "model").predict(TEXTS)) == 3
    assert "using the reference kernels" in said[0]


def test_a_pass_is_remembered_for_each_card_and_version(monkeypatch):
    def is_checked(card):
        with on_gpu(card) as sim:
            assert choose_kernels("auto", GPU) == "auto"
        return operators(sim, "triton") > 0

    assert [is_checked(card) for card in ("H100", "H100", "T4", "T4", "H100")] == [True, False, True, False, False]
    monkeypatch.setattr("triton.__version__", "99.0")
    assert is_checked("H100")
    monkeypatch.setenv("CC", "sh")
    assert is_checked("H100")


def test_the_check_needs_no_cache_and_leaves_the_callers_state_alone(tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    with on_gpu(), torch.inference_mode(), torch.autocast("cuda"):
        before = GPU.random_state()
        assert choose_kernels("auto", GPU) == "auto"
        torch.testing.assert_close(GPU.random_state(), before)


def test_kernels_as_close_as_the_reference_pass_when_torch_itself_rounds_to_tf32():
    with on_gpu(), mock.patch.object(kernels, "share_of_tolerance", return_value=40.0):
        assert choose_kernels("auto", GPU) == "auto"
