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
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Self

import safetensors.numpy
import torch
from pydantic import BaseModel, Field, ValidationError, model_validator
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

import gfnet
from gfnet.config import Config, Kernels, make_config
from gfnet.corpus.arrays import LabelType
from gfnet.corpus.duplicates import Seen
from gfnet.corpus.words import Vocabulary
from gfnet.encoders.stack import EncoderStack
from gfnet.errors import GfnetError
from gfnet.hardware import choose_device
from gfnet.hardware.kernels import choose_kernels
from gfnet.hardware.memory import USE_THE_CPU, is_out_of_memory, memory_advice
from gfnet.model.model import Model, Record
from gfnet.ranks import Ranks
from gfnet.views import VIEWS
from gfnet.views.base import View
from gfnet.views.documents import Shape
from gfnet.views.fusion import Fusion

FORMAT_VERSION = 1
MANIFEST = "gfnet.json"


class Manifest(BaseModel):
    format_version: int
    gfnet_version: str
    files: Annotated[str, Field(pattern=r"^model-\d+$")]
    classes: list[str]
    shapes: dict[str, Shape]
    label_type: LabelType
    reading: dict[str, Any]
    fusion: Fusion
    curves: dict[str, list[dict[str, float]]]
    config: Config

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not {*self.config.views} == {*self.shapes} == {*self.fusion.weights} == {*self.fusion.offsets}:
            raise ValueError("the views differ")
        if {len(self.fusion.class_bias), *(shape.classes for shape in self.shapes.values())} != {len(self.classes)}:
            raise ValueError("the numbers of classes differ")
        return self


def _read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise GfnetError(f"{folder} is not a model folder: it has no {MANIFEST}")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            return Manifest.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        raise GfnetError(
            f"{folder / MANIFEST} is damaged: {'.'.join(map(str, fault['loc']))} {fault['msg']}"
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise GfnetError(f"{folder / MANIFEST} is damaged: {error}") from error
    raise GfnetError(f"{folder} has the newer format {fields['format_version']}; upgrade gfnet to read it")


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
    path = next(path for number in count(1) if not (path := folder / f"model-{number}").exists())
    path.mkdir(parents=True)
    return path


def _portable_settings(config: Config) -> dict[str, Any]:
    """Without what suited only the machine that trained the model. That includes fp16, which is slow on a CPU."""
    settings = config.model_dump(exclude=Config.OF_THE_MACHINE)
    if config.precision == "fp16":
        settings["precision"] = "auto"
    return settings


def _write_files(model: Model, files: Path) -> None:
    for number, encoder in enumerate(model.encoders.members):
        encoder.save(files / f"encoder-{number}")
    for name, view in model.views.items():
        save_file({key: value.contiguous() for key, value in view.state_dict().items()}, files / f"{name}.safetensors")
    (files / "vocabulary.json").write_text(json.dumps(model.vocabulary.words))
    safetensors.numpy.save_file(model.record.seen._asdict(), files / "seen.safetensors")
    manifest = {
        "format_version": FORMAT_VERSION,
        "gfnet_version": gfnet.__version__,
        "files": files.name,
        "classes": model.classes,
        "shapes": {name: asdict(view.shape) for name, view in model.views.items()},
        "label_type": model.label_type,
        "reading": model.reading,
        "fusion": asdict(model.fusion),
        "curves": model.record.curves,
        "config": _portable_settings(model.config),
    }
    (files / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
    for path in filter(Path.is_file, files.rglob("*")):
        shutil.copymode(files / MANIFEST, path)  # safetensors ignores the umask and writes for the owner alone
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def save_model(model: Model, folder: Path, *, overwrite: bool = False) -> None:
    try:
        replaced = _read_manifest(folder).files
    except GfnetError:
        replaced = None
    files = _new_subfolder(folder)
    try:
        _write_files(model, files)
        check_destination(folder, overwrite)
    except BaseException as error:
        shutil.rmtree(files)
        if isinstance(error, SafetensorError):
            raise GfnetError(f"cannot write to {folder}: {error}") from error
        raise
    (files / MANIFEST).replace(folder / MANIFEST)
    if replaced not in (None, files.name):
        shutil.rmtree(folder / str(replaced), ignore_errors=True)


@memory_advice("loading the model", USE_THE_CPU)
def load_model(folder: Path, device: torch.device | str = "auto", kernels: Kernels = "auto") -> Model:
    """Needs no network, and runs no code from the folder. `device` and `kernels` are as the settings of those names."""
    manifest = _read_manifest(folder)
    asked = make_config({"device": device, "kernels": kernels})
    device = choose_device(asked.device)
    config = manifest.config.model_copy(update={"kernels": choose_kernels(asked.kernels, Ranks(device))})
    files = (folder / manifest.files).absolute()
    encoders = [files / f"encoder-{number}" for number in range(len(config.encoders) * config.encodes_documents)]
    try:
        vocabulary = Vocabulary(json.loads((files / "vocabulary.json").read_bytes()))
        seen = Seen(**safetensors.numpy.load_file(files / "seen.safetensors"))
        views: dict[str, View] = {name: VIEWS[name](config, manifest.shapes[name]) for name in config.views}
        for name, view in views.items():
            view.load_state_dict(load_file(files / f"{name}.safetensors"))
        for encoder in encoders:  # transformers would take a missing folder for a name on the hub
            (encoder / "model.safetensors").stat()
        stack = EncoderStack.restore(encoders, config, device)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        if is_out_of_memory(error):
            raise
        raise GfnetError(f"the model in {folder} is damaged: {error}") from error
    views = {name: view.to(device).eval() for name, view in views.items()}
    record = Record(seen, manifest.curves)
    return Model(
        config,
        manifest.classes,
        vocabulary,
        stack.to(device),
        views,
        manifest.fusion,
        record,
        device,
        manifest.label_type,
        manifest.reading,
    )
