"""The demo corpus: docstrings of this Python's standard library, labelled by package."""

import ast
import sysconfig
from collections.abc import Iterator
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
DOCUMENTED_NODES = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet would run such a text


def standard_library_corpus() -> Corpus:
    """Each distinct docstring on one line, with its package. A package that this Python lacks is left out."""
    package_of: dict[str, str | None] = {}
    for package in PACKAGES:
        for docstring in _docstrings_in(package):
            words = docstring.split()
            text = " ".join(words)
            if len(words) >= MIN_WORDS and not text.startswith(FORMULA_STARTS):
                package_of.setdefault(text, package)
    return Corpus(list(package_of.keys()), list(package_of.values()))


def _docstrings_in(package: str) -> Iterator[str]:
    """Parses the package's sources apart from its tests, so that nothing is imported."""
    root = Path(sysconfig.get_path("stdlib"), package)
    for file in sorted(root.rglob("*.py")):
        if "test" in file.relative_to(root).parts:
            continue
        tree = ast.parse(file.read_bytes())
        for node in ast.walk(tree):
            if isinstance(node, DOCUMENTED_NODES):
                yield ast.get_docstring(node) or ""
