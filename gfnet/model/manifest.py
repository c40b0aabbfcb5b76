"""`gfnet.json`: what a model folder says of itself."""

import json
from pathlib import Path, PurePath
from typing import Annotated, Any, Self

import xxhash
from pydantic import BaseModel, Field, ValidationError, model_validator

from gfnet.config import Config
from gfnet.errors import GfnetError
from gfnet.io.arrays import LabelType
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion
from gfnet.views.documents import Shape

FORMAT_VERSION = 2
MANIFEST = "gfnet.json"
HERE = "./"  # stands for the path that led to a local file


class Manifest(BaseModel):
    format_version: int
    gfnet_version: str
    files: Annotated[str, Field(pattern=r"^model-\d+$")]
    checksums: dict[str, str] | None  # of each file in that subfolder; format 1 has none
    classes: list[str]
    shapes: dict[str, Shape]
    label_type: LabelType
    reading: dict[str, Any]
    fusion: Fusion
    decision: Decision
    curves: dict[str, list[dict[str, float]]]
    config: Config

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not {*self.config.views} == {*self.shapes} == {*self.fusion.weights} == {*self.fusion.offsets}:
            raise ValueError("the views differ")
        sizes = {len(self.fusion.class_bias), len(self.decision.shifts), *(x.classes for x in self.shapes.values())}
        if sizes != {len(self.classes)}:
            raise ValueError("the numbers of classes differ")
        return self


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Those models answer with the likeliest labels, and their files have no checksums."""
    decision = Decision.plain(len(fields["classes"]), fields["fusion"]["multilabel"])
    return fields | {"checksums": None, "decision": decision}


def read_manifest(folder: Path) -> Manifest:
    """Of any format up to today's."""
    if not (folder / MANIFEST).is_file():
        raise GfnetError(f"{folder} is not a model folder: it has no {MANIFEST}")
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if fields["format_version"] == 1:
            fields = _from_format_1(fields)
        if fields["format_version"] <= FORMAT_VERSION:
            return Manifest.model_validate(fields)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise GfnetError(f"{folder / MANIFEST} is damaged: {where} {fault['msg']}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise GfnetError(f"{folder / MANIFEST} is damaged: {error}") from error
    raise GfnetError(f"{folder} has the newer format {fields['format_version']}; upgrade gfnet to read it")


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def portable_settings(config: Config) -> dict[str, Any]:
    """Without what belongs to the machine that trained it: the device, paths, and fp16, which slows a CPU."""
    settings = config.model_dump(exclude=Config.OF_THE_MACHINE)
    if config.precision == "fp16":
        settings["precision"] = "auto"
    settings["encoders"] = list(map(_without_path, config.encoders))
    for language, encoders in (config.encoders_by_language or {}).items():
        settings["encoders_by_language"][language] = list(map(_without_path, encoders))
    settings["deepspeed"] = config.deepspeed and _without_path(config.deepspeed)
    settings["word"]["vectors"] = config.word.vectors and _without_path(config.word.vectors)
    return settings


def _without_path(name: str) -> str:
    """A name on the hub has at most one slash, and stays as it is. So does a path that short."""
    path = PurePath(name)
    return HERE + path.name if path.is_absolute() or len(path.parts) > 2 else name
