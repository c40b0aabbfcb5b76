"""Writes a run's metrics to `DIR/logs`, as JSON Lines and for TensorBoard, and remembers the learning curves."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil
import torch

FOLDER, FILE = "logs", "metrics.jsonl"


def memory_mb(device: torch.device) -> float:
    """A GPU's peak so far, or else what the process holds now."""
    held = torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss
    return held / 2**20


class Journal:
    def __init__(self, lines: IO[str] | None = None, events: Any = None) -> None:
        self._lines, self._events = lines, events
        self.curves: dict[str, list[dict[str, float]]] = {}  # each job's epochs

    def note(self, job: str, step: int, **values: float) -> None:
        self.remember(job, step, **values)
        if self._lines is not None:
            from tensorboardX.proto.event_pb2 import Event
            from tensorboardX.summary import scalar

            self._lines.write(json.dumps({"job": job, "step": step, **values}) + "\n")
            for name, value in values.items():
                self._events.write_event(
                    Event(wall_time=time.time(), step=step, summary=scalar(f"{job}/{name}", value))
                )
            self._events.flush()

    def remember(self, job: str, step: int, **values: float) -> None:
        if "epoch" in values:  # a resumed run may repeat one
            self.curves[job] = [*(own for own in self.curves.get(job, ()) if own["epoch"] < values["epoch"]), values]


@contextmanager
def open_journal(out: Path | None, resume: bool) -> Iterator[Journal]:
    """Without a folder, nothing is written. A run that does not resume replaces the metrics of the one before."""
    if out is None:
        yield Journal()
        return
    from tensorboardX.event_file_writer import EventsWriter

    folder = out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    replaced = [] if resume else list(folder.glob("events.out.tfevents.*.gfnet"))  # without one, FILE is not ours
    for earlier in replaced:
        earlier.unlink()
    # `SummaryWriter` writes from a thread, which would die unseen on a full disk and leave the run waiting.
    events = EventsWriter(str(folder / "events"), ".gfnet")
    with (folder / FILE).open("w" if replaced else "a", buffering=1) as lines, closing(events):
        journal = Journal(lines, events)
        for line in (folder / FILE).read_bytes().splitlines() if resume else ():
            with suppress(ValueError, TypeError):  # a crash may have cut a line short
                journal.remember(**json.loads(line))
        yield journal
