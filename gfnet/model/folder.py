"""Saves and loads a model folder.

`gfnet.json` names a subfolder that holds everything else. A save fills a new subfolder and then
swaps that one file, so a reader or a crash meets the old model or the new one, never a mixture.
Other files in the folder are left alone.
"""

import json
import os
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

import safetensors.numpy
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

import gfnet
from gfnet.config import Config, Kernels, make_config
from gfnet.data.duplicates import Seen
from gfnet.distributed import Ranks
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.features.words import Vocabulary
from gfnet.hardware import choose_device
from gfnet.hardware.kernels import choose_kernels
from gfnet.hardware.memory import USE_THE_CPU, is_out_of_memory, memory_advice
from gfnet.locks import folder_locked
from gfnet.model.manifest import FORMAT_VERSION, HERE, MANIFEST, Manifest, checksum, portable_settings, read_manifest
from gfnet.model.model import Model, Record
from gfnet.views import VIEWS
from gfnet.views.base import View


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
    numbers = (path.name.removeprefix("model-") for path in folder.glob("model-*"))
    path = folder / f"model-{1 + max((int(number) for number in numbers if number.isdecimal()), default=0)}"
    path.mkdir()
    return path


def _write_files(model: Model, files: Path) -> None:
    for number, encoder in enumerate(model.encoders.members):
        encoder.save(files / f"encoder-{number}")
    for name, view in model.views.items():
        save_file({key: value.contiguous() for key, value in view.state_dict().items()}, files / f"{name}.safetensors")
    (files / "vocabulary.json").write_text(json.dumps(model.vocabulary.words))
    safetensors.numpy.save_file(model.record.seen._asdict(), files / "seen.safetensors")
    written = sorted(filter(Path.is_file, files.rglob("*")))
    manifest = {
        "format_version": FORMAT_VERSION,
        "gfnet_version": gfnet.__version__,
        "files": files.name,
        "checksums": {path.relative_to(files).as_posix(): checksum(path) for path in written},
        "classes": model.classes,
        "shapes": {name: asdict(view.shape) for name, view in model.views.items()},
        "label_type": model.label_type,
        "reading": model.reading,
        "fusion": asdict(model.fusion),
        "decision": asdict(model.decision),
        "curves": model.record.curves,
        "config": portable_settings(model.config),
    }
    (files / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    for path in (*written, files / MANIFEST):
        shutil.copymode(files / MANIFEST, path)  # safetensors ignores the umask and writes for the owner alone
        with path.open("rb+") as file:
            os.fsync(file.fileno())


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
    while True:
        files = (folder / manifest.files).absolute()
        try:
            with folder_locked(files, shared=True), ranks.keeping_random_state():
                return _read_files(files, manifest, ranks.device, kernels)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
            if is_out_of_memory(error):
                raise
            manifest, earlier = read_manifest(folder), manifest
            if manifest.files == earlier.files:  # otherwise a save has replaced the model meanwhile
                raise GfnetError(f"the model in {folder} is damaged: {error}") from error


def _read_files(files: Path, manifest: Manifest, device: torch.device, kernels: Kernels) -> Model:
    for name, expected in (manifest.checksums or {}).items():
        if checksum(files / name) != expected:
            raise ValueError(f"{files.name}/{name} does not match its checksum")
    config = manifest.config.model_copy(update={"kernels": kernels})
    views: dict[str, View] = {name: VIEWS[name](config, manifest.shapes[name]) for name in config.views}
    for name, view in views.items():
        view.load_state_dict(load_file(files / f"{name}.safetensors"))
    encoders = _encoder_folders(files, config)
    for encoder in encoders:  # transformers would take a missing folder for a name on the hub
        (encoder / "model.safetensors").stat()
    seen = safetensors.numpy.load((files / "seen.safetensors").read_bytes())
    return Model(
        config=config,
        classes=manifest.classes,
        vocabulary=Vocabulary(json.loads((files / "vocabulary.json").read_bytes())),
        encoders=EncoderStack.restore(encoders, config, device).to(device),
        views={name: view.to(device).eval() for name, view in views.items()},
        fusion=manifest.fusion,
        decision=manifest.decision,
        record=Record(Seen(**seen), manifest.curves),
        device=device,
        label_type=manifest.label_type,
        reading=manifest.reading,
    )


def _encoder_folders(files: Path, config: Config) -> list[Path]:
    return [files / f"encoder-{number}" for number in range(len(config.encoders))] if config.encodes_documents else []


def encoders_to_train_again(folder: Path) -> tuple[str, ...]:
    """A model's encoders by name. A local one has lost its path, so unless it was tuned, its saved copy stands in."""
    manifest = read_manifest(folder)
    names = manifest.config.encoders
    copies = _encoder_folders((folder / manifest.files).absolute(), manifest.config)
    if manifest.config.tune or not copies:
        return names
    return tuple(str(copy) if name.startswith(HERE) else name for name, copy in zip(names, copies, strict=True))
