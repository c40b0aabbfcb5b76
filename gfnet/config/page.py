"""Writes the tables of `docs/configuration.md` from the settings' defaults and descriptions.

Run it as `make docs`, or as `python -m gfnet.config.page docs/configuration.md`.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from gfnet.config.settings import Config, flatten

START = "<!-- `make docs` writes the tables from here on, from gfnet/config. -->"
END = "<!-- The written tables end here. -->"
# By section, where the top level's is "". Any other section is a view's.
HEADINGS = {
    "": "General",
    "graph": "The corpus graph",
    "training": "Training on frozen vectors",
    "tuning": "Tuning the encoders",
    "fusion": "Training through the fusion",
}


def settings_tables() -> str:
    """Markdown: a heading and a table for each group of settings."""
    defaults = Config()
    rows: dict[str, list[str]] = {}
    first_keys: dict[str, str] = {}  # the first setting to have each description
    for key, default in flatten(defaults).items():
        section_name, _, name = key.rpartition(".")
        section = getattr(defaults, section_name) if section_name else defaults
        description = _description(type(section), name)
        first_key = first_keys.setdefault(description, key)
        if first_key != key:
            description = f"As `{first_key}`"
        heading = HEADINGS.get(section_name, "Views")
        rows.setdefault(heading, []).append(f"| `{key}` | `{_as_yaml(default)}` | {description} |")

    lines = []
    for heading, table in rows.items():
        lines += [f"## {heading}", "", "| key | default | meaning |", "|---|---|---|", *table, ""]
    return "\n".join(lines)


def with_current_tables(page: str) -> str:
    """The page's text, with today's tables between its two marks."""
    before = page[: page.index(START)]
    after = page[page.index(END) :]
    return f"{before}{START}\n\n{settings_tables()}\n{after}"


def _description(section: type[BaseModel], name: str) -> str:
    """A section that only changes an inherited setting's default keeps its description."""
    for ancestor in section.__mro__:
        field = getattr(ancestor, "model_fields", {}).get(name)
        if field is not None and field.description:
            return field.description
    raise ValueError(f"{section.__name__}.{name} has no description")


def _as_yaml(value: Any) -> str:
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=math.inf)
    return text.splitlines()[0]  # a lone scalar is followed by YAML's end-of-document line


def main() -> None:
    parser = argparse.ArgumentParser(description="Rewrite the tables of settings in a Markdown page.")
    parser.add_argument("page", type=Path)
    path = parser.parse_args().page
    page = path.read_text(encoding="utf-8")
    path.write_text(with_current_tables(page), encoding="utf-8")


if __name__ == "__main__":
    main()
