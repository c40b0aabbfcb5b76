"""`gfnet embed`"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gfnet.cli.inputs import check_output, read_data, read_model
from gfnet.errors import GfnetError


def _write_parquet(path: Path, vectors: np.ndarray, kept: dict[str, list[Any]]) -> None:
    import pyarrow.parquet

    columns = {}
    for name, values in kept.items():  # JSON may mix numbers and strings in a column, which Parquet cannot
        mixed = len({type(value) for value in values if value is not None}) > 1
        columns[f"input_{name}" if name == "embedding" else name] = [
            x if x is None or not mixed else str(x) for x in values
        ]
    embedding = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    pyarrow.parquet.write_table(pyarrow.table(columns | {"embedding": embedding}), path)


def run(arguments: Namespace) -> None:
    if arguments.output.suffix not in (".npy", ".parquet"):
        raise GfnetError(f"the output {arguments.output} must end in .npy or .parquet")
    if arguments.keep and arguments.output.suffix == ".npy":
        raise GfnetError("--keep needs a .parquet output")
    check_output(arguments.output, arguments.data)
    corpus = read_data(arguments, arguments.data, labels=False, keep=arguments.keep)

    vectors = read_model(arguments).embed(corpus.texts, arguments.view)
    if arguments.output.suffix == ".npy":
        np.save(arguments.output, vectors)
    else:
        _write_parquet(arguments.output, vectors, corpus.kept)
