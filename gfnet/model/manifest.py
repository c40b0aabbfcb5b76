"""`gfnet.json`: what a model folder says of itself."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

import xxhash
from pydantic import BaseModel, Field, ValidationError, model_validator

from gfnet.encoders.options import EncodingOptions
from gfnet.errors import GfnetError
from gfnet.features.summaries import VoteSpec
from gfnet.io.arrays import LabelType
from gfnet.model.migrations import upgrade_manifest
from gfnet.solvers.decision import Decision
from gfnet.solvers.fusion import Fusion

FORMAT_VERSION = 4  # format 3 lacks only some fields that have defaults
MANIFEST = "gfnet.json"


class Manifest(BaseModel):
    """Prediction reads everything here but `curves` and `config`."""

    format_version: int  # of the files; an older manifest has been brought to today's fields
    gfnet_version: str
    files: Annotated[str, Field(pattern=r"^model-\d+$")]
    checksums: dict[str, str] | None  # of each file in that subfolder; format 1 has none
    classes: list[str]
    label_type: LabelType
    reading: dict[str, Any]
    encoders: Annotated[int, Field(ge=0)]  # how many
    encoding: EncodingOptions
    views: dict[str, dict[str, Any]]  # the spec of each
    vote: VoteSpec | None
    words_per_call: Annotated[int, Field(ge=1)]
    fusion: Fusion
    decision: Decision
    curves: dict[str, list[dict[str, float]]]
    config: dict[str, Any]

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not {*self.views} == {*self.fusion.weights} == {*self.fusion.offsets}:
            raise ValueError("the views differ")
        sizes = {len(self.fusion.class_bias), len(self.decision.shifts)}
        sizes.update(spec["classes"] for spec in self.views.values())
        if sizes != {len(self.classes)}:
            raise ValueError("the numbers of classes differ")
        return self


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a model folder of any format up to today's."""
    file = folder / MANIFEST
    if not file.is_file():
        raise GfnetError(f"{folder} is not a model folder: it has no {MANIFEST}")
    try:
        fields = json.loads(file.read_bytes())
        if fields["format_version"] <= FORMAT_VERSION:
            return Manifest.model_validate(upgrade_manifest(fields))
    except (ValueError, KeyError, TypeError) as error:
        raise GfnetError(f"{file} is damaged: {describe_damage(error)}") from error
    raise GfnetError(f"{folder} has the newer format {fields['format_version']}; upgrade gfnet to read it")


def describe_damage(error: Exception) -> str:
    """In one line."""
    if not isinstance(error, ValidationError):
        return " ".join(str(error).split())
    fault = error.errors()[0]
    where = ".".join(map(str, fault["loc"]))
    return f"{where} {fault['msg']}"


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()
