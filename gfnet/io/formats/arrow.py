"""Parquet files, and whatever `datasets` loads."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow.parquet

from gfnet.errors import GfnetError
from gfnet.io.formats.table import Table


def read_parquet(source: str, data: bytes) -> Table:
    """Reads a Parquet file's bytes. `source` names the file in messages."""
    with reading_parquet(source):
        arrow_table = pyarrow.parquet.read_table(pyarrow.BufferReader(data))
        return to_table(source, arrow_table)


@contextmanager
def reading_parquet(source: str) -> Iterator[None]:
    """Blames that file for what Arrow raises within this."""
    try:
        yield
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise GfnetError(f"{source} is not a readable Parquet file: {error}") from error


def load_dataset(source: str, split: str) -> Any:
    """The `datasets.Dataset` of a name on the hub, or of a folder.

    Args:
        source: `name`, `name:split` or `name:subset:split`.
        split: The split to load if the source names none.
    """
    import datasets

    path_and_subset = source.split(":", 2)
    if len(path_and_subset) > 1:
        split = path_and_subset.pop()
    try:
        return datasets.load_dataset(*path_and_subset, split=split)
    except Exception as error:  # the hub, fsspec and the builders share no base class
        raise GfnetError(f"{source} is neither a file nor a dataset that loads: {error}") from error


def to_table(source: str, arrow_table: pyarrow.Table | pyarrow.RecordBatch) -> Table:
    """Arrow's columns as Python values, with a `ClassLabel`'s numbers as its names."""
    columns = [column.to_pylist() for column in arrow_table.columns]
    metadata = arrow_table.schema.metadata or {}
    if b"huggingface" in metadata:
        import datasets

        features = datasets.Features.from_arrow_schema(arrow_table.schema)
        for column, feature in enumerate(features.values()):
            try:
                columns[column] = _with_class_names(columns[column], feature)
            except (IndexError, ValueError) as error:
                name = arrow_table.column_names[column]
                raise GfnetError(f"column {name!r} in {source} holds a class number that has no name") from error
    return Table(source, arrow_table.column_names, columns)


def _with_class_names(values: list[Any], feature: Any) -> list[Any]:
    """Replaces class numbers by the names that `datasets` recorded for them, if it did. Its -1 means no label."""
    from datasets import ClassLabel

    if isinstance(feature, ClassLabel):
        names = []
        for number in values:
            is_labelled = number is not None and number >= 0
            names.append(feature.names[number] if is_labelled else None)
        return names
    item_feature = getattr(feature, "feature", None)  # a list has one
    if isinstance(item_feature, ClassLabel):
        return [item_feature.int2str(numbers) if numbers else numbers for numbers in values]
    return values
