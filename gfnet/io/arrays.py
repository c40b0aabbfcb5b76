"""Texts and labels from a Python caller's lists, arrays and pandas columns."""

from collections.abc import Sequence, Set
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.cells import as_text, as_texts

LabelType = Literal["str", "int", "float", "bool", "matrix"]
TYPES: dict[str, LabelType] = {"": "str", "str": "str", "int": "int", "bool": "bool"}
TYPES |= {"float": "float", "float and int": "float"}
SEVERAL = (list, tuple, Set, np.ndarray)


def _rows(values: Any, what: str) -> list[Any]:
    """A table of one column counts as that column. pandas' marks for a missing value become None."""
    if isinstance(values, str | bytes | dict) or values is None:
        raise GfnetError(f"expected a list of {what}, not {type(values).__name__}")
    if hasattr(values, "isna"):
        values = np.where(values.isna(), None, values.to_numpy(object))
    if isinstance(values := values.toarray() if issparse(values) else values, np.ndarray):
        return (values[:, 0] if values.shape[1:] == (1,) else values).tolist()
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def texts_from(values: Any) -> list[str]:
    return as_texts(_rows(values, "texts"), "the texts")


def label_name(label: Any) -> str:
    """Empty for a missing label. A string stays as it is, spaces and all."""
    return label if isinstance(label, str) and label.strip() else as_text(label)


def labels_from(values: Any) -> tuple[list[Label | None], LabelType]:
    rows = _rows(values, "labels")
    if rows and all(isinstance(row, list | tuple) and len(row) == len(rows[0]) > 1 for row in rows):
        cells = {cell for row in rows for cell in row}
        if cells <= {0, 1}:
            return [tuple(sorted(str(k) for k, cell in enumerate(row) if cell)) for row in rows], "matrix"
    several = any(isinstance(row, SEVERAL) for row in rows)
    lists = [_rows(row, "labels") if isinstance(row, SEVERAL) else [row] if label_name(row) else None for row in rows]
    kinds = " and ".join(sorted({type(label).__name__ for row in lists if row for label in row}))
    if kinds not in TYPES:
        raise GfnetError(f"the labels must be all strings, all numbers or all booleans, not {kinds}")
    labels = [row if row is None else tuple(sorted(set(map(label_name, row)) - {""})) for row in lists]
    return [label if several or label is None else label[0] for label in labels], TYPES[kinds]


def typed_labels(names: Sequence[str], kind: LabelType) -> np.ndarray:
    if kind == "bool":
        return np.array([name == "True" for name in names])
    return np.array(names, object) if kind == "str" else np.array(list(map(float if kind == "float" else int, names)))
