"""Saves and loads a model folder.

`gfnet.json` names a subfolder that holds everything else. A save fills a new subfolder and then
swaps that one file, so a reader or a crash meets the old model or the new one, never a mixture.
Other files in the folder are left alone.
"""

import json
import shutil
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import safetensors.numpy
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

import gfnet
from gfnet.config import Kernels, make_config
from gfnet.data.duplicates import Seen
from gfnet.disk import flush_to_disk
from gfnet.distributed import Ranks
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.features.words import Vocabulary
from gfnet.hardware import choose_device
from gfnet.hardware.kernels import choose_kernels
from gfnet.hardware.memory import USE_THE_CPU, is_out_of_memory, memory_advice
from gfnet.locks import folder_locked
from gfnet.model.manifest import FORMAT_VERSION, MANIFEST, Manifest, checksum, describe_damage, read_manifest
from gfnet.model.migrations import upgrade_tensors
from gfnet.model.model import Model, Record
from gfnet.model.settings import HERE, portable_settings, recorded_config
from gfnet.views import VIEWS
from gfnet.views.base import View
from gfnet.views.ensemble import Ensemble
from gfnet.views.vote import VOTE

VOTE_FILE = "corpus.vote.safetensors"  # no view's name has a dot


def check_destination(folder: Path, overwrite: bool) -> None:
    """Fails now, not after hours of training, if a model cannot be saved there."""
    if (folder / MANIFEST).exists() and not overwrite:
        raise GfnetError(
            f"{folder} already holds a model; pass --overwrite, or in Python overwrite=True, to replace it"
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise GfnetError(f"cannot write to {folder}: {error.strerror}") from error


def _new_subfolder(folder: Path) -> Path:
    """Its number is above all earlier ones, so that a reader never finds another model under a name it has read."""
    suffixes = [path.name.removeprefix("model-") for path in folder.glob("model-*")]
    latest = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    path = folder / f"model-{latest + 1}"
    path.mkdir()
    return path


def _save_view(view: View, file: Path) -> None:
    save_file({name: tensor.contiguous() for name, tensor in view.tensors.items()}, file)


def _write_files(model: Model, files: Path) -> None:
    for number, encoder in enumerate(model.encoders.members):
        encoder.save(files / f"encoder-{number}")
    for name, view in model.views.items():
        _save_view(view, files / f"{name}.safetensors")
    vote = model.ensemble.vote
    if vote is not None:
        _save_view(vote, files / VOTE_FILE)
    (files / "vocabulary.json").write_text(json.dumps(model.vocabulary.words))
    safetensors.numpy.save_file(model.record.seen._asdict(), files / "seen.safetensors")

    written = sorted(filter(Path.is_file, files.rglob("*")))
    options = replace(model.options, kernels="auto")
    if options.precision == "fp16":  # it would slow a CPU
        options = replace(options, precision="auto")
    manifest = {
        "format_version": FORMAT_VERSION,
        "gfnet_version": gfnet.__version__,
        "files": files.name,
        "checksums": {path.relative_to(files).as_posix(): checksum(path) for path in written},
        "classes": model.classes,
        "label_type": model.label_type,
        "reading": model.reading,
        "encoders": len(model.encoders.members),
        "encoding": asdict(options),
        "views": {name: asdict(view.spec) for name, view in model.views.items()},
        "vote": None if vote is None else asdict(vote.spec),
        "words_per_call": model.ensemble.words_per_call,
        "fusion": asdict(model.fusion),
        "decision": asdict(model.decision),
        "curves": model.record.curves,
        "config": portable_settings(model.record.settings),
    }
    (files / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    for path in (*written, files / MANIFEST):
        shutil.copymode(files / MANIFEST, path)  # safetensors ignores the umask and writes for the owner alone
        flush_to_disk(path)


def save_model(model: Model, folder: Path, *, overwrite: bool = False) -> None:
    """Saves take turns, and the model that is replaced stays until those who are loading it have finished."""
    folder.mkdir(parents=True, exist_ok=True)
    with folder_locked(folder):
        check_destination(folder, overwrite)
        try:
            replaced = folder / read_manifest(folder).files
        except GfnetError:
            replaced = None
        files = _new_subfolder(folder)
        try:
            _write_files(model, files)
        except BaseException as error:
            shutil.rmtree(files)
            if isinstance(error, SafetensorError):
                raise GfnetError(f"cannot write to {folder}: {error}") from error
            raise
        (files / MANIFEST).replace(folder / MANIFEST)
        if replaced is not None and replaced != files:
            with folder_locked(replaced):
                shutil.rmtree(replaced, ignore_errors=True)


@memory_advice("loading the model", USE_THE_CPU)
def load_model(folder: Path, device: torch.device | str = "auto", kernels: Kernels = "auto") -> Model:
    """Needs no network, and runs no code from the folder. `device` and `kernels` are as the settings of those names."""
    manifest = read_manifest(folder)
    asked = make_config({"device": device, "kernels": kernels})
    ranks = Ranks(choose_device(asked.device))
    kernels = choose_kernels(asked.kernels, ranks)
    for name in manifest.views:
        if name not in VIEWS:
            raise GfnetError(f"the model in {folder} has the view {name!r}; first import the module that registers it")
    while True:
        files = (folder / manifest.files).absolute()
        try:
            with folder_locked(files, shared=True), ranks.keeping_random_state():
                return _read_files(files, manifest, ranks.device, kernels)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            if is_out_of_memory(error):
                raise
            earlier = manifest
            manifest = read_manifest(folder)
            if manifest.files == earlier.files:  # otherwise a save has replaced the model meanwhile
                raise GfnetError(f"the model in {folder} is damaged: {describe_damage(error)}") from error


def _read_files(files: Path, manifest: Manifest, device: torch.device, kernels: Kernels) -> Model:
    for name, expected in (manifest.checksums or {}).items():
        if checksum(files / name) != expected:
            raise ValueError(f"{files.name}/{name} does not match its checksum")
    options = replace(manifest.encoding, kernels=kernels)
    ensemble = _read_ensemble(files, manifest, device, kernels)
    encoders = _encoder_folders(files, manifest)
    for encoder in encoders:  # transformers would take a missing folder for a name on the hub
        (encoder / "model.safetensors").stat()
    seen = safetensors.numpy.load((files / "seen.safetensors").read_bytes())
    return Model(
        classes=manifest.classes,
        vocabulary=Vocabulary(json.loads((files / "vocabulary.json").read_bytes())),
        encoders=EncoderStack.restore(encoders, options, device).to(device),
        options=options,
        ensemble=ensemble,
        fusion=manifest.fusion,
        decision=manifest.decision,
        record=Record(Seen(**seen), manifest.curves, manifest.config),
        device=device,
        label_type=manifest.label_type,
        reading=manifest.reading,
    )


def _read_ensemble(files: Path, manifest: Manifest, device: torch.device, kernels: Kernels) -> Ensemble:
    implementation = None if kernels == "auto" else kernels
    is_old = manifest.format_version < 3

    def tensors_of(component: str, file: str) -> dict[str, Tensor]:
        tensors = load_file(files / file)
        return upgrade_tensors(component, tensors) if is_old else tensors

    views = {}
    for name, fields in manifest.views.items():
        view_type = VIEWS[name].view_type
        spec = TypeAdapter(view_type.spec).validate_python(fields)
        views[name] = view_type.assemble(spec, tensors_of(name, f"{name}.safetensors"), device, implementation)
    vote = None
    if manifest.vote is not None:
        tensors = tensors_of("vote", "corpus.safetensors" if is_old else VOTE_FILE)
        vote = VOTE.assemble(manifest.vote, tensors, device, implementation)
    return Ensemble(views, vote, manifest.words_per_call)


def _encoder_folders(files: Path, manifest: Manifest) -> list[Path]:
    return [files / f"encoder-{number}" for number in range(manifest.encoders)]


def encoders_to_train_again(folder: Path) -> tuple[str, ...]:
    """A model's encoders by name. A local one has lost its path, so unless it was tuned, its saved copy stands in."""
    manifest = read_manifest(folder)
    config = recorded_config(manifest.config)
    copies = _encoder_folders((folder / manifest.files).absolute(), manifest)
    if config.tune or len(copies) != len(config.encoders):
        return config.encoders
    pairs = zip(config.encoders, copies, strict=True)
    return tuple(str(copy) if name.startswith(HERE) else name for name, copy in pairs)
