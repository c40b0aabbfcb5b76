"""A short `full` run under DeepSpeed, whose model must then give the same labels on a CPU.

On a GPU the encoders have the base sizes, with random weights. Without one they are tiny.
"""

import json
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import torch

from benchmarks.synthetic import random_encoder, write_rows, zipf_corpus

FIRST_PORT = 29500


def predictions(model: Path, data: Path, device: str) -> list[dict]:
    command = [sys.executable, "-m", "gfnet", "predict", model, data, "--device", device, "-q"]
    return list(map(json.loads, subprocess.check_output(command).splitlines()))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--zero", type=int, default=2, help="the stage; default: %(default)s")
    stage = parser.parse_args().zero
    shapes = ("bert-base", "roberta-base") if torch.cuda.is_available() else ("tiny",)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data = write_rows(zipf_corpus(np.full(1000, 60)), folder / "train.jsonl")
        new = write_rows(zipf_corpus(np.full(40, 60), seed=1), folder / "new.jsonl")
        launcher = ["-m", "deepspeed.launcher.runner", "--num_accelerators", "1", "--master_addr", "127.0.0.1"]
        launcher += ["--master_port", str(FIRST_PORT + stage)]  # so that the stages can run side by side
        flags = ["--preset", "full", "--zero", str(stage), "--epochs", "1", "--set", "cache=false", "training.epochs=1"]
        flags += ["--out", folder / "model", "--encoders", ",".join(random_encoder(shape, folder) for shape in shapes)]
        if torch.cuda.is_available():  # falling back to the reference would hide a failure
            flags += ["--kernels", "triton"]
        subprocess.run([sys.executable, *launcher, "--module", "gfnet", "train", data, *flags], check=True)
        here, on_cpu = predictions(folder / "model", new, "auto"), predictions(folder / "model", new, "cpu")
    gap = max(abs(a["probability"] - b["probability"]) for a, b in zip(here, on_cpu, strict=True))
    differing = sum(a["label"] != b["label"] and a["probability"] > 0.55 for a, b in zip(here, on_cpu, strict=True))
    print(f"on a CPU, {differing} clear answers differ, and probabilities by at most {gap:.4f}")
    sys.exit(differing > 0 or gap > 0.05)


if __name__ == "__main__":
    main()
