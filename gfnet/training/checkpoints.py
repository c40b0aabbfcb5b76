"""Saves a run's state in `DIR/checkpoints`, and reads it back for `--resume`.

A run is a fixed sequence of jobs, each a pass through the training loop. A resumed run starts from
the top, takes the weights of each finished job, and goes on with the one under way. All tensors are
whole, never shards, so that any engine on any number of ranks can read them.

    checkpoints/JOB.safetensors    the weights that a finished job left
    checkpoints/N/run.json         the data and settings, the finished jobs, and the position in the current one
    checkpoints/N/state.safetensors
    checkpoints/N/bank-P.safetensors   while tuning, the vectors of part P, from the rank that owns it
    checkpoints/latest             names N, and is replaced last
    checkpoints/JOB/               laid out alike, for a job that one rank trains alone while others train theirs
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gfnet.config import Config, flatten
from gfnet.disk import flush_to_disk
from gfnet.distributed import Ranks
from gfnet.encoders.cache import fingerprint, hash_weights
from gfnet.encoders.encoder import Encoder
from gfnet.errors import GfnetError
from gfnet.progress import log
from gfnet.training.old_names import current_name

FORMAT_VERSION = 4  # format 3 differs only in having no folders of single jobs
FOLDER = "checkpoints"
LATEST = "latest"
CHECKPOINT_FILES = re.compile(rf"run\.json|(state|bank-\d+)\.safetensors|{LATEST}")
# These change how a step is computed but not what it computes, so a run may resume under other values.
FREE_SETTINGS = {
    *Config.OF_THE_MACHINE,
    "cache",
    "spread",
    "zero",
    "deepspeed",
    "checkpoint_minutes",
    "precision",
    "tuning.batch_tokens",
    "tuning.recompute",
    "optimize",
    "as_classes",
    "folds",  # more folds only follow the same earlier ones
}
JOB_NAMES = ("fold-[0-9]*-*", "refit-*")  # as glob patterns
ENCODERS = "the encoders' weights"

Tensors = dict[str, Tensor]


def identity(config: Config) -> dict[str, Any]:
    """The settings that a checkpoint must share with the run that resumes it, under the names that a refusal gives."""
    facts = {}
    for key, value in flatten(config).items():
        if key not in FREE_SETTINGS:
            facts[fact_name(key)] = value
    return facts


def has_checkpoint(out: Path) -> bool:
    """Whether the output folder holds a run that can be resumed."""
    return (out / FOLDER / LATEST).is_file()


def remove_checkpoints(out: Path) -> None:
    """Removes the output folder's checkpoints, and leaves alone whatever else a user keeps among them."""
    _remove(out / FOLDER)


def _remove(folder: Path) -> None:
    (folder / LATEST).unlink(missing_ok=True)
    _prune(folder, kept=None)
    for path in [path for pattern in JOB_NAMES for path in folder.glob(pattern)]:
        if path.is_dir():
            _remove(path)
        elif path.suffix == ".safetensors":
            path.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


class Checkpoints:
    """Writes and reads the checkpoints of one run. Every rank makes the same calls.

    Args:
        out: the output folder. Without one, nothing is kept.
        facts: JSON values, by name, that a checkpoint must share with the run that resumes it.
        encoders: before any tuning. A checkpoint resumes only with the same weights.
        ranks: those of the run.
        resume: whether to go on from the folder's checkpoint. Otherwise that is removed.

    Raises:
        GfnetError: if the checkpoint is damaged, or belongs to another run.
    """

    def __init__(
        self, out: Path | None, facts: Mapping[str, Any], encoders: Sequence[Encoder], ranks: Ranks, resume: bool
    ) -> None:
        self.folder = None if out is None else out / FOLDER
        self.ranks = ranks
        self._number = 0  # of the latest checkpoint
        self._run: dict[str, Any] = {"format_version": FORMAT_VERSION, "finished": {}, "job": None}
        self._of_whole_run: Checkpoints | None = None  # if these are a single job's
        if out is None:
            return

        self._run["identity"] = {**facts, ENCODERS: _hashes(encoders)}
        if resume and has_checkpoint(out):
            self._adopt(out / FOLDER, encoders)
        elif resume:
            log.info("%s holds no checkpoint, so the run starts from the beginning", out)
        numbers = set(ranks.all_gather(self._number))
        if len(numbers) > 1:
            raise GfnetError(f"the ranks see different checkpoints; {out} must be on a file system that they share")
        if self._number == 0:
            ranks.on_main_rank(lambda: remove_checkpoints(out))

    def of_job(self, job: str) -> "Checkpoints":
        """The checkpoints of a job that this rank trains alone. They count only after `save_identity`."""
        own = Checkpoints(None, {}, [], Ranks(self.ranks.device), resume=False)
        own._of_whole_run = self
        own._run["identity"] = {}  # the whole run's holds for it
        if self.folder is not None:
            own.folder = self.folder / job
            if (own.folder / LATEST).is_file():
                own._number, own._run = _read_latest(own.folder)
        return own

    def save_identity(self) -> None:
        """Makes sure that the folder holds a checkpoint, which says whose run it is."""
        if self._number == 0:
            self._write({}, {})

    def finished(self, job: str) -> tuple[int, Tensors] | None:
        """The epoch that the job kept and its weights, or None if it has not finished."""
        for holder in self._holders(job):
            kept_epochs = holder._run["finished"]
            if job in kept_epochs:
                return kept_epochs[job], holder._load(f"{job}.safetensors")
        return None

    def under_way(self, job: str) -> tuple[dict[str, Any], Tensors] | None:
        """The position and the state that `save` was given, or None unless a latest checkpoint is within this job."""
        holders = [holder for holder in self._holders(job) if holder._run["job"] == job]
        if not holders:
            return None
        furthest = max(holders, key=lambda holder: holder._run["position"]["step"])
        state = furthest._load(f"{_subfolder(furthest._number)}/state.safetensors")
        return furthest._run["position"], state

    def bank(self, part: int) -> Tensor:
        """The document vectors of one part of the corpus graph, as of the latest checkpoint."""
        tensors = self._load(f"{_subfolder(self._number)}/bank-{part}.safetensors")
        return tensors["bank"]

    def save(self, job: str, position: dict[str, Any], state: Tensors, banks: Mapping[int, Tensor]) -> None:
        """Writes a checkpoint within a job.

        Args:
            job: its name.
            position: JSON values that say how far it has come.
            state: the weights and the optimiser's state. Only the main rank's are written.
            banks: by number, those of the parts that this rank owns.
        """
        subfolder = _subfolder(self._number + 1)
        files = {}
        for part, bank in banks.items():
            files[f"{subfolder}/bank-{part}.safetensors"] = {"bank": bank}
        if self.ranks.rank == 0:
            files[f"{subfolder}/state.safetensors"] = state
        self._write({"job": job, "position": position}, files)

    def finish(self, job: str, epoch: int, weights: Tensors) -> None:
        """Writes a checkpoint after a job, with the epoch that it kept and the main rank's weights."""
        files = {}
        if self.ranks.rank == 0:
            files[f"{job}.safetensors"] = weights
        kept_epochs = self._run["finished"] | {job: epoch}
        self._write({"job": None, "finished": kept_epochs}, files)

    def _holders(self, job: str) -> list["Checkpoints"]:
        """The whole run's checkpoints and the job's own. On another number of ranks, it may have used the others."""
        return [self, self._of_whole_run or self.of_job(job)]

    def _adopt(self, folder: Path, encoders: Sequence[Encoder]) -> None:
        """Takes over the saved run, unless any fact that it records has changed."""
        self._number, run = _read_latest(folder)
        is_format_1 = run["format_version"] == 1
        if is_format_1:
            run = _from_format_1(run, encoders)
        for name, value in self._run["identity"].items():
            saved = run["identity"].get(name, value)
            if saved == value:
                continue
            message = f"cannot resume, because {name} changed"
            if not isinstance(value, dict):  # a hash would tell the user nothing
                message += f" from {json.dumps(saved)} to {json.dumps(value)}"
            if is_format_1 and name == "the data's labels":  # that format kept all labels as they were typed
                message += "; if they did not, pass --exact-labels"
            raise GfnetError(message)
        self._run = run | {"format_version": FORMAT_VERSION}

    def _load(self, name: str) -> Tensors:
        assert self.folder is not None
        try:
            tensors = load_file(self.folder / name)
            return {current_name(key): tensor for key, tensor in tensors.items()}
        except (OSError, SafetensorError) as error:
            raise GfnetError(f"the checkpoint in {self.folder} is damaged: {error}") from error

    def _write(self, changes: dict[str, Any], files: Mapping[str, Tensors]) -> None:
        """Each rank writes its own files. Once all have, the main rank names the checkpoint as the latest."""
        folder = self.folder
        if folder is None:
            return
        run = self._run | changes
        subfolder = folder / _subfolder(self._number + 1)

        def write() -> None:
            for tensors in files.values():
                _check_finite(tensors)
            try:
                subfolder.mkdir(parents=True, exist_ok=True)
                for name, tensors in files.items():
                    save_file(tensors, folder / name)
                    flush_to_disk(folder / name)
                if self.ranks.rank == 0:
                    (subfolder / "run.json").write_text(json.dumps(run, indent=1))
                    (subfolder / LATEST).write_text(subfolder.name)
                    flush_to_disk(subfolder / "run.json", subfolder / LATEST)
            except (OSError, SafetensorError) as error:
                raise GfnetError(f"cannot write a checkpoint to {folder}: {error}; make room and --resume") from error

        def publish() -> None:
            (subfolder / LATEST).replace(folder / LATEST)
            _prune(folder, kept=subfolder.name)

        try:
            self.ranks.on_all_ranks(write)
        except GfnetError:
            shutil.rmtree(subfolder, ignore_errors=True)
            raise
        self.ranks.on_main_rank(publish)
        self._run = run
        self._number += 1


def fact_name(setting: str) -> str:
    """What a checkpoint's identity calls a setting."""
    return f"the setting {setting}"


def _subfolder(number: int) -> str:
    return f"{number:08}"


def _hashes(encoders: Sequence[Encoder]) -> dict[str, list[str]]:
    return {"hash": [hash_weights(encoder) for encoder in encoders]}


def _check_finite(tensors: Tensors) -> None:
    for tensor in tensors.values():
        # The extremes show any NaN or infinity, and take no mask as large as the tensor.
        if tensor.numel() and not torch.stack(tensor.aminmax()).isfinite().all():
            raise GfnetError("the weights are no longer finite; lower the learning rate")


def saved_facts(out: Path) -> dict[str, Any]:
    """The identity of the output folder's checkpoint. Empty if it has none."""
    if not has_checkpoint(out):
        return {}
    _, run = _read_latest(out / FOLDER)
    return run["identity"]


def _read_latest(folder: Path) -> tuple[int, dict[str, Any]]:
    """The latest checkpoint's number, and its `run.json`."""
    try:
        number = int((folder / LATEST).read_text())
        file = folder / _subfolder(number) / "run.json"
        run = json.loads(file.read_bytes())
        if run["format_version"] <= FORMAT_VERSION:
            run["identity"] = dict(run["identity"])  # fails here if it is missing or no mapping
            return number, run
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GfnetError(f"the checkpoint in {folder} is damaged: {error}") from error
    raise GfnetError(f"{folder} has the newer format {run['format_version']}; upgrade gfnet to resume it")


def _from_format_1(run: dict[str, Any], encoders: Sequence[Encoder]) -> dict[str, Any]:
    """The run in format 2.

    Format 1 hashed each encoder together with its arithmetic, which tied it to one kind of device. It also has no loss
    scale, for which a position has a default.
    """
    facts = dict(run["identity"])
    digests = facts.get(ENCODERS, {}).get("hash", [])
    if len(digests) == len(encoders) and all(map(_matches_format_1, digests, encoders)):
        facts[ENCODERS] = _hashes(encoders)
    return run | {"format_version": 2, "identity": facts}


def _matches_format_1(digest: str, encoder: Encoder) -> bool:
    return any(digest == fingerprint(encoder, arithmetic) for arithmetic in ("int16", "bf16", "fp32"))


def _prune(folder: Path, kept: str | None) -> None:
    """Removes the numbered subfolders other than `kept`, unless one holds a file that no checkpoint has."""
    for subfolder in folder.glob("[0-9]" * 8):
        if subfolder.name == kept:
            continue
        visible_files = subfolder.glob("[!.]*")
        if all(CHECKPOINT_FILES.fullmatch(file.name) for file in visible_files):
            # NFS refuses while another program reads it; the next call retries.
            shutil.rmtree(subfolder, ignore_errors=True)
