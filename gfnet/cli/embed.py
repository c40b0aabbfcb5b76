"""`gfnet embed`: writes each row's vector to a NumPy or Parquet file."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from gfnet.cli.files import atomic_write, check_output
from gfnet.cli.inputs import read_data, read_model
from gfnet.cli.outputs import rename_clashing
from gfnet.errors import GfnetError


def run(arguments: Namespace) -> None:
    """Embeds the input a batch at a time, and writes each batch as it comes."""
    output = arguments.output
    if output.suffix not in (".npy", ".parquet"):
        raise GfnetError(f"the output {output} must end in .npy or .parquet")
    if arguments.keep and output.suffix == ".npy":
        raise GfnetError("--keep needs a .parquet output")
    check_output(output, arguments.data, arguments.model)

    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)
    model = read_model(arguments)
    batches = model.stream_vectors(corpus.texts, arguments.view)
    with atomic_write(output) as file:
        if output.suffix == ".npy":
            _write_npy(file, batches, len(corpus))
        else:
            _write_parquet(file, batches, corpus.kept)


def _write_npy(file: IO[bytes], batches: Iterator[np.ndarray], total_rows: int) -> None:
    """Writes batches of [rows, width] as one matrix of [total_rows, width]."""
    for index, batch in enumerate(batches):
        if index == 0:
            header = np.lib.format.header_data_from_array_1_0(batch)
            header["shape"] = (total_rows, batch.shape[1])
            np.lib.format.write_array_header_1_0(file, header)
        file.write(batch.tobytes())


def _write_parquet(file: IO[bytes], batches: Iterator[np.ndarray], kept: dict[str, list[Any]]) -> None:
    """Writes a row group for each batch of [rows, width]: the kept columns, and then `embedding`."""
    import pyarrow.parquet

    kept = rename_clashing(kept, reserved=["embedding"])
    kept_arrays = {name: pyarrow.array(_of_one_type(values)) for name, values in kept.items()}
    with ExitStack() as stack:
        first_row = 0
        for batch in batches:
            rows, width = batch.shape
            columns = {name: array.slice(first_row, rows) for name, array in kept_arrays.items()}
            columns["embedding"] = pyarrow.FixedSizeListArray.from_arrays(batch.ravel(), width)
            table = pyarrow.table(columns)
            if first_row == 0:
                writer = pyarrow.parquet.ParquetWriter(file, table.schema)
                stack.enter_context(writer)
            writer.write_table(table)
            first_row += rows


def _of_one_type(values: list[Any]) -> list[Any]:
    """The values as strings if they mix types, which a column can in JSON but not in Parquet."""
    types = {type(value) for value in values if value is not None}
    if len(types) <= 1:
        return values
    return [None if value is None else str(value) for value in values]
