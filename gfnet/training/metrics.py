"""Writes a run's metrics to `DIR/logs`, as JSON Lines and for TensorBoard, and remembers the learning curves."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil
import torch

FOLDER = "logs"
FILE = "metrics.jsonl"


def memory_mb(device: torch.device) -> float:
    """A GPU's peak so far, or else what the process holds now."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return psutil.Process().memory_info().rss / 2**20


class MetricsLogger:
    """Records named numbers for the steps and epochs of each training job.

    Args:
        lines: the JSON Lines file. Without one, nothing is written.
        events: TensorBoard's writer.
    """

    def __init__(self, lines: IO[str] | None = None, events: Any = None) -> None:
        self._lines = lines
        self._events = events
        self.curves: dict[str, list[dict[str, float]]] = {}  # each job's epochs

    def log(self, job: str, step: int, **values: float) -> None:
        """Records the values of a step, or those of an epoch if they include `epoch`."""
        self.remember(job, step, **values)
        if self._lines is None:
            return
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.proto.summary_pb2 import Summary

        self._lines.write(json.dumps({"job": job, "step": step, **values}) + "\n")
        scalars = [Summary.Value(tag=f"{job}/{name}", simple_value=value) for name, value in values.items()]
        self._events.write_event(Event(wall_time=time.time(), step=step, summary=Summary(value=scalars)))
        if "epoch" in values:
            self.flush()

    def flush(self) -> None:
        """Hands the steps that have been logged to the system, so that other programs see them."""
        if self._lines is not None:
            self._lines.flush()
            self._events.flush()

    def remember(self, job: str, step: int, **values: float) -> None:
        """Adds an epoch to the job's curve. A resumed run may repeat one, which then replaces the first try."""
        if "epoch" in values:
            earlier = [point for point in self.curves.get(job, ()) if point["epoch"] < values["epoch"]]
            self.curves[job] = [*earlier, values]


@contextmanager
def open_metrics(out: Path | None, resume: bool) -> Iterator[MetricsLogger]:
    """Without a folder, nothing is written. A run that does not resume replaces the metrics of the one before."""
    if out is None:
        yield MetricsLogger()
        return
    from tensorboardX.event_file_writer import EventsWriter

    folder = out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    replaced = [] if resume else list(folder.glob("events.out.tfevents.*.gfnet"))  # without one, FILE is not ours
    for earlier in replaced:
        earlier.unlink()

    # `SummaryWriter` writes from a thread, which would die unseen on a full disk and leave the run waiting.
    events = EventsWriter(str(folder / "events"), ".gfnet")
    with (folder / FILE).open("w" if replaced else "a") as lines, closing(events):
        metrics = MetricsLogger(lines, events)
        if resume:
            for line in (folder / FILE).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a crash may have cut a line short
                    metrics.remember(**json.loads(line))
        yield metrics
