"""The demo corpus: docstrings of this Python's standard library, labelled by package."""

import ast
import sysconfig
from pathlib import Path

from gfnet.data.corpus import Corpus

PACKAGES = (
    "asyncio",
    "email",
    "http",
    "importlib",
    "logging",
    "multiprocessing",
    "tkinter",
    "unittest",
    "urllib",
    "xml",
)
MIN_WORDS = 12


def standard_library_corpus() -> Corpus:
    """Parses the sources, so nothing is imported. A package that this Python lacks is left out."""
    labels: dict[str, str | None] = {}
    for package in PACKAGES:
        root = Path(sysconfig.get_path("stdlib"), package)
        for file in sorted(root.rglob("*.py")):
            if "test" in file.relative_to(root).parts:
                continue
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    words = (ast.get_docstring(node) or "").split()
                    if len(words) >= MIN_WORDS and words[0][0] not in "=+-@":  # a formula, to a spreadsheet
                        labels.setdefault(" ".join(words), package)
    return Corpus(list(labels), list(labels.values()))
