"""Trains SetFit, and prints its test accuracy and seconds of training. It imports nothing of gfnet's.

Standard input is JSON with `encoder`, `steps`, `train` and `test`. The last two each hold `text` and `label`.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from importlib.metadata import version

from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

PAIRS_A_TEXT = 20  # of each kind, as in SetFit's paper; its default takes every pair, which is 19 times as many here


def main() -> None:
    job = json.load(sys.stdin)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        start = time.perf_counter()
        model = SetFitModel.from_pretrained(job["encoder"])
        arguments = TrainingArguments(
            output_dir=folder, num_iterations=PAIRS_A_TEXT, max_steps=job["steps"], save_strategy="no", report_to="none"
        )
        Trainer(model=model, args=arguments, train_dataset=Dataset.from_dict(job["train"])).train()
        seconds = time.perf_counter() - start
        answers = model.predict(job["test"]["text"])
    hits = sum(answer == label for answer, label in zip(answers, job["test"]["label"], strict=True))
    print(json.dumps({"accuracy": int(hits) / len(answers), "seconds": seconds, "setfit": version("setfit")}))


if __name__ == "__main__":
    main()
