"""Texts and labels from a Python caller's lists, arrays and pandas columns."""

from collections.abc import Sequence, Set
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse

from gfnet.data.labels import Label
from gfnet.errors import GfnetError
from gfnet.io.cells import as_text, as_texts

# The form in which a caller gave the labels, and so gets them back. A matrix holds 0 and 1 in [rows, classes].
LabelType = Literal["str", "int", "float", "bool", "matrix"]

# By the names of the Python types that occur among the labels.
LABEL_TYPES: dict[str, LabelType] = {
    "": "str",
    "str": "str",
    "int": "int",
    "bool": "bool",
    "float": "float",
    "float and int": "float",
}
COLLECTIONS = (list, tuple, Set, np.ndarray)


def texts_from(values: Any) -> list[str]:
    """The texts in a list, an array, a pandas column or a table of one column. A missing one is empty."""
    rows = _to_list(values, "texts")
    return as_texts(rows, "the texts")


def labels_from(values: Any) -> tuple[list[Label | None], LabelType]:
    """Each row's label as a string or a tuple of strings, and the form in which the caller gave them.

    Args:
        values: A label for each row, a collection of labels for each, or a matrix of 0 and 1. None, NaN and "" mark an
            unlabelled row.

    Example:
        >>> labels_from([3, None, 5])
        (['3', None, '5'], 'int')
        >>> labels_from([[0, 1, 1], [1, 0, 0]])
        ([('1', '2'), ('0',)], 'matrix')
    """
    rows = _to_list(values, "labels")
    if _is_indicator_matrix(rows):
        return [_marked_columns(row) for row in rows], "matrix"

    multilabel = any(isinstance(row, COLLECTIONS) for row in rows)
    label_lists = [_labels_of_row(row) for row in rows]
    label_type = _label_type(label_lists)
    labels: list[Label | None] = []
    for label_list in label_lists:
        if label_list is None:
            labels.append(None)
        elif multilabel:
            names = {label_name(label) for label in label_list}
            labels.append(tuple(sorted(names - {""})))
        else:
            labels.append(label_name(label_list[0]))
    return labels, label_type


def label_name(label: Any) -> str:
    """The label as a string, which is empty for a missing one. A string stays as it is, spaces and all."""
    if isinstance(label, str) and label.strip():
        return label
    return as_text(label)


def typed_labels(names: Sequence[str], kind: LabelType) -> np.ndarray:
    """Turns classes' names back into the type in which the caller gave them. A matrix's classes are integers."""
    if kind == "str":
        return np.array(names, object)
    if kind == "bool":
        return np.array([name == "True" for name in names])
    if kind == "float":
        return np.array([float(name) for name in names])
    return np.array([int(name) for name in names])


def _to_list(values: Any, what: str) -> list[Any]:
    """The rows as Python objects. A table of one column counts as that column, and pandas' missing values as None."""
    if values is None or isinstance(values, str | bytes | dict):
        raise GfnetError(f"expected a list of {what}, not {type(values).__name__}")
    if hasattr(values, "isna"):
        values = np.where(values.isna(), None, values.to_numpy(object))
    if issparse(values):
        values = values.toarray()
    if isinstance(values, np.ndarray):
        if values.shape[1:] == (1,):
            values = values[:, 0]
        return values.tolist()
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _is_indicator_matrix(rows: list[Any]) -> bool:
    """Whether the rows are equally long, with at least two cells each, and hold only 0 and 1."""
    if not rows or not all(isinstance(row, list | tuple) for row in rows):
        return False
    widths = {len(row) for row in rows}
    if len(widths) > 1 or min(widths) < 2:
        return False
    cells = set[Any]().union(*rows)
    return cells <= {0, 1}


def _marked_columns(row: Sequence[Any]) -> Label:
    names = [str(column) for column, cell in enumerate(row) if cell]
    return tuple(sorted(names))


def _labels_of_row(row: Any) -> list[Any] | None:
    if isinstance(row, COLLECTIONS):
        return _to_list(row, "labels")
    return [row] if label_name(row) else None


def _label_type(label_lists: list[list[Any] | None]) -> LabelType:
    types: set[type] = set()
    for label_list in label_lists:
        if label_list:
            types.update(map(type, label_list))
    names = {each.__name__ for each in types}
    described = " and ".join(sorted(names))
    if described not in LABEL_TYPES:
        raise GfnetError(f"the labels must be all strings, all numbers or all booleans, not {described}")
    return LABEL_TYPES[described]
