"""Writes a run's metrics to `DIR/logs`, as JSON Lines and for TensorBoard."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Protocol

import psutil
import torch

FOLDER, FILE = "logs", "metrics.jsonl"


class Note(Protocol):
    def __call__(self, job: str, step: int, **values: float) -> None: ...


def memory_mb(device: torch.device) -> float:
    """A GPU's peak so far, or else what the process holds now."""
    held = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss
    return held / 2**20


@contextmanager
def open_journal(out: Path | None, resume: bool) -> Iterator[Note]:
    """Without a folder, nothing is kept. A run that does not resume replaces the metrics of the one before."""
    if out is None:
        yield lambda job, step, **values: None
        return
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    folder = out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    replaced = [] if resume else list(folder.glob("events.out.tfevents.*.gfnet"))  # without one, FILE is not ours
    for earlier in replaced:
        earlier.unlink()
    # `SummaryWriter` writes from a thread, which would die unseen on a full disk and leave the run waiting.
    events = EventsWriter(str(folder / "events"), ".gfnet")
    with (folder / FILE).open("w" if replaced else "a", buffering=1) as lines, closing(events):

        def note(job: str, step: int, **values: float) -> None:
            lines.write(json.dumps({"job": job, "step": step, **values}) + "\n")
            for name, value in values.items():
                events.write_event(Event(wall_time=time.time(), step=step, summary=scalar(f"{job}/{name}", value)))
            events.flush()

        yield note
