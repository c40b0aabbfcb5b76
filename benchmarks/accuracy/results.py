"""The file that holds each experiment's result, with the commit and the machine that gave it."""

import json
import os
import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cpuinfo
import torch

from gfnet.hardware import default_device
from gfnet.locks import folder_locked

ROOT = Path(__file__).parent.parent.parent
RESULTS = ROOT / "benchmarks" / "results" / "accuracy.json"


def read_results(file: Path) -> dict[str, Any]:
    """By the experiment's name. Empty before the first."""
    return json.loads(file.read_bytes()) if file.exists() else {}


def describe_run() -> dict[str, Any]:
    """The code and the machine, as they now stand."""
    device = default_device()
    commit = subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip()
    return {
        "commit": commit,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpuinfo.get_cpu_info()["brand_raw"],
        "threads": torch.get_num_threads(),
        "torch": version("torch"),
        "transformers": version("transformers"),
    }


def add_result(file: Path, name: str, result: dict[str, Any]) -> None:
    """Several processes may add to one file, and a crash leaves it whole."""
    with folder_locked(file.parent):
        results = read_results(file) | {name: result}
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(results.items())]
        draft = file.with_suffix(f".{os.getpid()}")
        draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        draft.replace(file)
