"""Parquet files, and whatever `datasets` loads."""

from typing import Any

import pyarrow.parquet

from gfnet.errors import GfnetError
from gfnet.io.formats.table import Table


def _table(source: str, table: Any) -> Table:
    """Class numbers become their names where `datasets` recorded them; -1 is its mark for no label."""
    columns = [column.to_pylist() for column in table.columns]
    if b"huggingface" in (table.schema.metadata or {}):
        import datasets

        for i, feature in enumerate(datasets.Features.from_arrow_schema(table.schema).values()):
            if isinstance(feature, datasets.ClassLabel):
                columns[i] = [None if value is None or value < 0 else feature.names[value] for value in columns[i]]
            elif isinstance(getattr(feature, "feature", None), datasets.ClassLabel):
                columns[i] = [values and feature.feature.int2str(values) for values in columns[i]]
    return Table(source, table.column_names, columns)


def read_parquet(source: str, data: bytes) -> Table:
    try:
        return _table(source, pyarrow.parquet.read_table(pyarrow.BufferReader(data)))
    except (pyarrow.ArrowException, OSError) as error:
        raise GfnetError(f"{source} is not a readable Parquet file: {error}") from error


def read_dataset(source: str, split: str) -> Table:
    """`name`, `name:split` or `name:subset:split`."""
    import datasets

    name, *parts = source.split(":", 2)
    try:
        dataset = datasets.load_dataset(name, *parts[:-1], split=parts[-1] if parts else split)
    except Exception as error:  # the hub, fsspec and the builders share no base class
        raise GfnetError(f"{source} is neither a file nor a dataset that loads: {error}") from error
    return _table(source, dataset.with_format("arrow")[:])
