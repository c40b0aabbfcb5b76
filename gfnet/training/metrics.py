"""Writes a run's metrics to `DIR/logs`, as JSON Lines and for TensorBoard, and remembers the learning curves."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import psutil
import torch

FOLDER = "logs"
FILE = "metrics.jsonl"
APART = ".unmerged.jsonl"  # ends the name of a job's own file


def memory_mb(device: torch.device) -> float:
    """A GPU's peak so far, or else what the process holds now."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    return psutil.Process().memory_info().rss / 2**20


class MetricsLogger:
    """Records named numbers for the steps and epochs of each training job.

    Args:
        lines: the JSON Lines file. Without one, nothing is written.
        events: TensorBoard's writer, if any.
        out: the run's output folder, in which jobs may keep their metrics `apart`.
    """

    def __init__(self, lines: IO[str] | None = None, events: Any = None, out: Path | None = None) -> None:
        self._folder = None if out is None else out / FOLDER
        self._lines = lines
        self._events = events
        self.curves: dict[str, list[dict[str, float]]] = {}  # each job's epochs

    def log(self, job: str, step: int, **values: float) -> None:
        """Records the values of a step, or those of an epoch if they include `epoch`."""
        self.remember(job, step, **values)
        if self._lines is None:
            return
        self._lines.write(json.dumps({"job": job, "step": step, **values}) + "\n")
        if self._events is not None:
            self._events.write_event(_event(job, step, values))
        if "epoch" in values:
            self.flush()

    def flush(self) -> None:
        """Hands the steps that have been logged to the system, so that other programs see them."""
        for stream in (self._lines, self._events):
            if stream is not None:
                stream.flush()

    def remember(self, job: str, step: int, **values: float) -> None:
        """Adds an epoch to the job's curve. A resumed run may repeat one, which then replaces the first try."""
        if "epoch" in values:
            self.extend_curve(job, [values])

    def extend_curve(self, job: str, points: list[dict[str, float]]) -> None:
        """Adds those epochs, in rising order, in place of any that the job's curve has from the first of them on."""
        if points:
            earlier = [point for point in self.curves.get(job, ()) if point["epoch"] < points[0]["epoch"]]
            self.curves[job] = [*earlier, *points]

    @contextmanager
    def apart(self, job: str) -> Iterator["MetricsLogger"]:
        """A logger for a job that one rank trains alone. It writes a file of its own, until `merge` takes that in."""
        if self._folder is None:
            yield MetricsLogger()
            return
        with (self._folder / f"{job}{APART}").open("a") as lines:
            yield MetricsLogger(lines)

    def merge(self) -> None:
        """On the main rank, logs what jobs have written `apart`, and removes their files."""
        if self._folder is None or self._lines is None:
            return
        for file in sorted(self._folder.glob(f"*{APART}")):
            _replay(file, self.log)
            self.flush()
            file.unlink()


@contextmanager
def open_metrics(out: Path | None, resume: bool, is_main_rank: bool = True) -> Iterator[MetricsLogger]:
    """Without a folder, nothing is written. A run that does not resume replaces the metrics of the one before."""
    if out is None or not is_main_rank:
        yield MetricsLogger(out=out)
        return
    from tensorboardX.event_file_writer import EventsWriter

    folder = out / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    replaced = [] if resume else list(folder.glob("events.out.tfevents.*.gfnet"))  # without one, FILE is not ours
    if replaced:
        for earlier in [*replaced, *folder.glob(f"*{APART}")]:
            earlier.unlink()

    # `SummaryWriter` writes from a thread, which would die unseen on a full disk and leave the run waiting.
    events = EventsWriter(str(folder / "events"), ".gfnet")
    with (folder / FILE).open("w" if replaced else "a") as lines, closing(events):
        metrics = MetricsLogger(lines, events, out)
        if resume:
            _replay(folder / FILE, metrics.remember)
            metrics.merge()
        yield metrics


def _event(job: str, step: int, values: Mapping[str, float]) -> Any:
    """The values as TensorBoard stores them."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary

    scalars = [Summary.Value(tag=f"{job}/{name}", simple_value=value) for name, value in values.items()]
    return Event(wall_time=time.time(), step=step, summary=Summary(value=scalars))


def _replay(file: Path, record: Callable[..., None]) -> None:
    """Calls `record` with the fields of each line."""
    for line in file.read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # a crash may have cut a line short
            record(**json.loads(line))
