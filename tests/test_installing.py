"""The torch that `make` installs, and what a machine is told when torch cannot use its card."""

import os
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

from gfnet.errors import GfnetError
from gfnet.hardware import choose_device, nvidia

ROOT = Path(__file__).parent.parent


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Puts a mock of it on the path, on a machine whose torch finds no GPU."""

    def install(output, status=0):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{output}'\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(nvidia, "PCI_DEVICES", tmp_path / "pci")
    nvidia.nvidia_cards.cache_clear()
    yield install
    nvidia.nvidia_cards.cache_clear()


@pytest.mark.parametrize(
    ("output", "status", "build"),
    [
        ("580.65.06, 9.0", 0, None),
        ("535.183.01, 8.0", 0, "cu126"),
        ("580.65.06, 7.0", 0, "cu126"),
        ("575.57.08, 12.0", 0, "cu129"),
        ("NVIDIA-SMI has failed", 9, None),
    ],
)
def test_make_installs_a_torch_that_suits_the_driver_and_the_card(nvidia_smi, output, status, build):
    nvidia_smi(output, status)
    commands = subprocess.check_output(["make", "--dry-run", "--always-make", "demo"], cwd=ROOT, text=True)
    indexes = [word.rpartition("/")[2] for word in commands.split() if word.startswith("https:")]
    assert indexes == ([build] if build else [])


def test_the_pins_are_in_force_here_and_leave_python_3_15_free():
    lines = (ROOT / ".ci/constraints.txt").read_text().splitlines()
    pins = {pin.name: pin for pin in (Requirement(line) for line in lines if not line.startswith("#"))}
    assert not any(pin.marker.evaluate({"python_version": "3.15"}) for pin in pins.values())
    if version("torch") in pins["torch"].specifier and pytest.importorskip("triton"):
        assert version("triton") in pins["triton"].specifier


@pytest.mark.parametrize(
    ("cuda", "cause"),
    [(None, "was built without CUDA"), ("13.0", "needs driver 580 or newer, not 535.183.01")],
)
def test_a_card_that_torch_cannot_use_is_named_with_the_cause(nvidia_smi, monkeypatch, caplog, cuda, cause):
    nvidia_smi("Tesla T4, 535.183.01")
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert choose_device().type == "cpu"
    assert "has an NVIDIA Tesla T4" in caplog.text
    assert cause in caplog.text
    with pytest.raises(GfnetError, match=cause):
        choose_device("cuda")


def test_a_card_without_a_driver(nvidia_smi, monkeypatch, caplog, tmp_path):
    nvidia_smi("NVIDIA-SMI has failed", 9)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    (tmp_path / "pci/0000:01:00.0").mkdir(parents=True)
    (tmp_path / "pci/0000:01:00.0/vendor").write_text("0x10de\n")
    (tmp_path / "pci/0000:01:00.0/class").write_text("0x030200\n")
    choose_device()
    assert "no NVIDIA driver answers" in caplog.text


def test_a_card_that_torch_has_no_kernels_for(monkeypatch, caplog):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAnd so on.")

    for name, value in {"is_available": True, "current_device": 0, "device_count": 1}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert choose_device().type == "cpu"
    assert "cannot use cuda:0: CUDA error: no kernel image" in caplog.text


def test_nothing_is_said_if_the_user_chose_the_cpu(nvidia_smi, monkeypatch, caplog):
    nvidia_smi("Tesla T4, 535.183.01")
    choose_device("cpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    choose_device()
    assert not caplog.text


def test_doctor_names_the_card(nvidia_smi, gfnet, monkeypatch):
    nvidia_smi("NVIDIA A10, 535.183.01")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "no GPU: torch cannot use the NVIDIA A10: torch " in gfnet("doctor")
