"""`gfnet embed`"""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gfnet.cli.inputs import check_output, read_data
from gfnet.errors import GfnetError


def _write_parquet(path: Path, vectors: np.ndarray) -> None:
    import pyarrow.parquet

    column = pyarrow.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    pyarrow.parquet.write_table(pyarrow.table({"embedding": column}), path)


WRITERS: dict[str, Callable[[Path, np.ndarray], None]] = {".npy": np.save, ".parquet": _write_parquet}


def run(arguments: Namespace) -> None:
    if arguments.output.suffix not in WRITERS:
        raise GfnetError(f"the output {arguments.output} must end in .npy or .parquet")
    check_output(arguments.output, arguments.data)
    corpus = read_data(arguments, arguments.data, labels=False, split="test")

    from gfnet.model.folder import load_model

    WRITERS[arguments.output.suffix](arguments.output, load_model(arguments.model).embed(corpus.texts, arguments.view))
