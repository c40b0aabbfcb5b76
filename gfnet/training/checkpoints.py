"""Saves a run's state in `DIR/checkpoints`, and reads it back for `--resume`.

A run is a fixed sequence of jobs, each a pass through the training loop. A resumed run starts from
the top, takes the weights of each finished job, and goes on with the one under way. All tensors are
whole, never shards, so that any engine on any number of ranks can read them.

    checkpoints/JOB.safetensors    the weights that a finished job left
    checkpoints/N/run.json         the data and settings, the finished jobs, and the position in the current one
    checkpoints/N/state.safetensors
    checkpoints/N/bank-P.safetensors   while tuning, the vectors of part P, from the rank that owns it
    checkpoints/latest             names N, and is replaced last
"""

import json
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gfnet.config import Config, flatten
from gfnet.distributed import Ranks
from gfnet.encoders.cache import fingerprint, hash_weights
from gfnet.encoders.encoder import Encoder
from gfnet.errors import GfnetError
from gfnet.progress import log

FORMAT_VERSION = 2
FOLDER, LATEST = "checkpoints", "latest"
OWN_FILES = re.compile(rf"run\.json|(state|bank-\d+)\.safetensors|{LATEST}")
# These change how a step is computed but not what it computes, so a run may resume under other values.
FREE_SETTINGS = {"cache", "zero", "deepspeed", "checkpoint_minutes", "tuning.batch_tokens", "tuning.recompute"}
FREE_SETTINGS |= {"precision", *Config.OF_THE_MACHINE}
FREE_SETTINGS |= {"optimize", "as_classes", "folds"}  # more folds only follow the same earlier ones
ENCODERS = "the encoders' weights"

Tensors = dict[str, Tensor]


def identity(config: Config) -> dict[str, Any]:
    """The settings that a checkpoint must share with the run that resumes it, under the names that a refusal gives."""
    return {f"the setting {name}": value for name, value in flatten(config).items() if name not in FREE_SETTINGS}


def _from_format_1(run: dict[str, Any], encoders: Sequence[Encoder]) -> dict[str, Any]:
    """Format 1 hashed each encoder together with its arithmetic, which tied it to one kind of device.

    It also has no loss scale, for which a position has a default.
    """
    facts = dict(run["identity"])
    saved = facts.get(ENCODERS, {}).get("hash", [])
    if len(saved) == len(encoders) and all(
        any(digest == fingerprint(encoder, arithmetic) for arithmetic in ("int16", "bf16", "fp32"))
        for digest, encoder in zip(saved, encoders, strict=True)
    ):
        facts[ENCODERS] = _hashes(encoders)
    return run | {"format_version": 2, "identity": facts}


def _hashes(encoders: Sequence[Encoder]) -> dict[str, list[str]]:
    return {"hash": [hash_weights(encoder) for encoder in encoders]}


def _read(folder: Path) -> tuple[int, dict[str, Any]]:
    try:
        number = int((folder / LATEST).read_text())
        run = json.loads((folder / f"{number:08}" / "run.json").read_bytes())
        if run["format_version"] <= FORMAT_VERSION:
            return number, run | {"identity": dict(run["identity"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise GfnetError(f"the checkpoint in {folder} is damaged: {error}") from error
    raise GfnetError(f"{folder} has the newer format {run['format_version']}; upgrade gfnet to resume it")


def saved_parts(out: Path) -> int | None:
    return _read(out / FOLDER)[1]["identity"].get("the setting parts") if has_checkpoint(out) else None


def has_checkpoint(out: Path) -> bool:
    return (out / FOLDER / LATEST).is_file()


def remove_checkpoints(out: Path) -> None:
    """Leaves alone whatever else a user keeps in that folder."""
    folder = out / FOLDER
    (folder / LATEST).unlink(missing_ok=True)
    _prune(folder, None)
    for path in (*folder.glob("fold-*.safetensors"), *folder.glob("refit-*.safetensors")):
        path.unlink()
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def _prune(folder: Path, kept: str | None) -> None:
    for path in folder.glob("[0-9]" * 8):
        if path.name != kept and all(OWN_FILES.fullmatch(file.name) for file in path.glob("[!.]*")):
            shutil.rmtree(path, ignore_errors=True)  # NFS refuses while another program reads it; the next call retries


def _flush(*paths: Path) -> None:
    for path in paths:
        with path.open("rb+") as file:
            os.fsync(file.fileno())


class Checkpoints:
    """Every rank makes the same calls. Without a folder, nothing is kept."""

    def __init__(
        self, out: Path | None, facts: Mapping[str, Any], encoders: Sequence[Encoder], ranks: Ranks, resume: bool
    ) -> None:
        """A checkpoint resumes only under the same `facts` and untuned `encoders`."""
        self.folder, self.ranks = out and out / FOLDER, ranks
        self._number = 0
        self._run: dict[str, Any] = {"format_version": FORMAT_VERSION, "finished": {}, "job": None}
        if out is None:
            return
        self._run["identity"] = {**facts, ENCODERS: _hashes(encoders)}
        if not resume:
            ranks.on_main_rank(lambda: remove_checkpoints(out))
        elif has_checkpoint(out):
            self._adopt(out / FOLDER, encoders)
        else:
            log.info("%s holds no checkpoint, so the run starts from the beginning", out)
        if len(set(ranks.all_gather(self._number))) > 1:
            raise GfnetError(f"the ranks see different checkpoints; {out} must be on a file system that they share")

    def finished(self, job: str) -> tuple[int, Tensors] | None:
        """The epoch that the job kept, and its weights."""
        if job not in self._run["finished"]:
            return None
        return self._run["finished"][job], self._load(f"{job}.safetensors")

    def under_way(self, job: str) -> tuple[dict[str, Any], Tensors] | None:
        if self._run["job"] != job:
            return None
        return self._run["position"], self._load(f"{self._number:08}/state.safetensors")

    def bank(self, part: int) -> Tensor:
        return self._load(f"{self._number:08}/bank-{part}.safetensors")["bank"]

    def save(self, job: str, position: dict[str, Any], state: Tensors, banks: Mapping[int, Tensor]) -> None:
        """The first rank's state, and each rank's banks."""
        files = {f"bank-{part}": {"bank": bank} for part, bank in banks.items()}
        files |= {"state": state} if self.ranks.rank == 0 else {}
        paths = {f"{self._number + 1:08}/{name}.safetensors": tensors for name, tensors in files.items()}
        self._write({"job": job, "position": position}, paths)

    def finish(self, job: str, epoch: int, weights: Tensors) -> None:
        files = {f"{job}.safetensors": weights} if self.ranks.rank == 0 else {}
        self._write({"job": None, "finished": self._run["finished"] | {job: epoch}}, files)

    def _adopt(self, folder: Path, encoders: Sequence[Encoder]) -> None:
        self._number, run = _read(folder)
        is_format_1 = run["format_version"] == 1  # whose labels were all kept as typed
        if is_format_1:
            run = _from_format_1(run, encoders)
        saved = run["identity"]
        for name, value in self._run["identity"].items():
            if saved.get(name, value) != value:
                change = "" if isinstance(value, dict) else f" from {json.dumps(saved[name])} to {json.dumps(value)}"
                hint = "; if they did not, pass --exact-labels" if is_format_1 and name == "the data's labels" else ""
                raise GfnetError(f"cannot resume, because {name} changed{change}{hint}")
        self._run = run

    def _load(self, name: str) -> Tensors:
        assert self.folder is not None
        try:
            return load_file(self.folder / name)
        except (OSError, SafetensorError) as error:
            raise GfnetError(f"the checkpoint in {self.folder} is damaged: {error}") from error

    def _write(self, changes: dict[str, Any], files: Mapping[str, Tensors]) -> None:
        """Each rank writes its own files. Once all have, the first names the checkpoint as the latest."""
        if (folder := self.folder) is None:
            return
        run, own = self._run | changes, folder / f"{self._number + 1:08}"

        def write() -> None:
            if not all(tensor.isfinite().all() for tensors in files.values() for tensor in tensors.values()):
                raise GfnetError("the weights are no longer finite; lower the learning rate")
            try:
                own.mkdir(parents=True, exist_ok=True)
                for file, tensors in files.items():
                    save_file(tensors, folder / file)
                    _flush(folder / file)
                if self.ranks.rank == 0:
                    (own / "run.json").write_text(json.dumps(run, indent=1))
                    (own / LATEST).write_text(own.name)
                    _flush(own / "run.json", own / LATEST)
            except (OSError, SafetensorError) as error:
                raise GfnetError(f"cannot write a checkpoint to {folder}: {error}; make room and --resume") from error

        def publish() -> None:
            (own / LATEST).replace(folder / LATEST)
            _prune(folder, own.name)

        try:
            self.ranks.on_all_ranks(write)
        except GfnetError:
            shutil.rmtree(own, ignore_errors=True)
            raise
        self.ranks.on_main_rank(publish)
        self._run, self._number = run, self._number + 1
