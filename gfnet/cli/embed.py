"""`gfnet embed`"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np

from gfnet.cli.files import check_output, replacing
from gfnet.cli.inputs import read_data, read_model
from gfnet.errors import GfnetError


def _write_npy(file: IO[bytes], blocks: Iterator[np.ndarray], rows: int) -> None:
    for number, block in enumerate(blocks):
        if number == 0:
            header = np.lib.format.header_data_from_array_1_0(block) | {"shape": (rows, block.shape[1])}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(block.tobytes())


def _write_parquet(file: IO[bytes], blocks: Iterator[np.ndarray], kept: dict[str, list[Any]]) -> None:
    """A row group for each block."""
    import pyarrow.parquet

    columns = {}
    for name, values in kept.items():  # JSON may mix numbers and strings in a column, which Parquet cannot
        mixed = len({type(value) for value in values if value is not None}) > 1
        cells = [str(value) if mixed and value is not None else value for value in values]
        columns[f"input_{name}" if name == "embedding" else name] = pyarrow.array(cells)
    with ExitStack() as stack:
        done = 0
        for block in blocks:
            embedding = pyarrow.FixedSizeListArray.from_arrays(block.ravel(), block.shape[1])
            others = {name: column.slice(done, len(block)) for name, column in columns.items()}
            table = pyarrow.table(others | {"embedding": embedding})
            if done == 0:
                writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
            done += len(block)


def run(arguments: Namespace) -> None:
    if arguments.output.suffix not in (".npy", ".parquet"):
        raise GfnetError(f"the output {arguments.output} must end in .npy or .parquet")
    if arguments.keep and arguments.output.suffix == ".npy":
        raise GfnetError("--keep needs a .parquet output")
    check_output(arguments.output, arguments.data, arguments.model)
    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)
    blocks = read_model(arguments).stream_vectors(corpus.texts, arguments.view)
    with replacing(arguments.output) as file:
        if arguments.output.suffix == ".npy":
            _write_npy(file, blocks, len(corpus))
        else:
            _write_parquet(file, blocks, corpus.kept)
